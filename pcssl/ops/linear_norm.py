"""A linear map, BatchNorm and LeakyReLU on every row."""

from collections.abc import Sequence

from torch import Tensor

from pcssl.ops import norm as batch_norm
from pcssl.ops import portable
from pcssl.ops.backends import is_native
from pcssl.ops.fused_layer import FusedLayer, check_layer, register
from pcssl.ops.library import widened
from pcssl.ops.norm import NormParameters


def linear_norm(x: Tensor, weight: Tensor, norm: NormParameters) -> tuple[Tensor, Tensor]:
    """Map x (..., K) by weight (C, K), normalise over all rows and activate.

    Returns the result (..., C) and the statistics (3, C): count, mean and biased variance.
    """
    check_layer(x.shape[-1], weight, norm)
    x = widened(x)
    if not is_native(x):
        return reference(x, weight, norm)
    out, statistics = _call([x.reshape(-1, x.shape[-1])], (weight, norm))
    return out.view(*x.shape[:-1], weight.shape[0]), statistics


def reference(x: Tensor, weight: Tensor, norm: NormParameters) -> tuple[Tensor, Tensor]:
    if portable.serves(norm):
        return portable.linear_norm(x, weight, norm)
    return batch_norm.reference(widened(x @ weight.to(x.dtype).T), norm)


class _LinearNorm(FusedLayer):
    name = "linear_norm"

    def forward(self) -> tuple[Tensor, list[Tensor]]:
        (x,), (stage,) = self.inputs, self.stages
        norm = stage.norm
        y = self.backend.empty(len(x), len(stage.weight))
        pieces = self.backend.pieces(len(x), sum(stage.weight.shape))
        sums = norm.new_sums(len(pieces))
        for piece, piece_sums in zip(pieces, sums, strict=True):
            stage.matmul(x[piece], stage.weight.T, y[piece])
            if norm.training:
                self.backend.launch("column_sums", y[piece], piece_sums)
        norm.observe_sums(len(x), sums)
        return norm.apply(y), [y]

    def backward(
        self, gradient: Tensor, saved: Sequence[Tensor], needs_input: bool
    ) -> list[Tensor]:
        (x,), (y,), (stage,) = self.inputs, saved, self.stages
        norm = stage.norm
        corrections = norm.corrections(norm.gradient_sums(y, gradient))
        x_gradients = [self.backend.empty(*x.shape)] if needs_input else []
        transposed = self.backend.empty(*stage.weight.T.shape)
        pieces = self.backend.pieces(len(x), 2 * sum(stage.weight.shape))
        scratch = self.backend.empty(*y[pieces[0]].shape)
        for piece in pieces:
            at_y = scratch[: piece.stop - piece.start]
            norm.input_gradient(y[piece], gradient[piece], corrections, at_y)
            stage.add_weight_gradient(x[piece], at_y, transposed, piece.start == 0)
            if needs_input:
                stage.matmul(at_y, stage.weight, x_gradients[0][piece])
        stage.weight_gradient = transposed.T
        return x_gradients

    @staticmethod
    def fake(
        inputs: Sequence[Tensor], weights: Sequence[Tensor], training: bool
    ) -> tuple[Tensor, list[Tensor]]:
        (weight,) = weights
        shape = inputs[0].shape[0], weight.shape[0]
        return weight.new_empty(shape), [weight.new_empty(shape)]


_call = register(_LinearNorm)
