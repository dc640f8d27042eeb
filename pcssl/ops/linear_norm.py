"""A linear map, BatchNorm and LeakyReLU on every row."""

from collections.abc import Sequence

from torch import Tensor

from pcssl.ops import norm as batch_norm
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
    out, statistics = _call([x.reshape(-1, x.shape[-1])], weight, norm)
    return out.view(*x.shape[:-1], weight.shape[0]), statistics


def reference(x: Tensor, weight: Tensor, norm: NormParameters) -> tuple[Tensor, Tensor]:
    return batch_norm.reference(widened(x @ weight.T), norm)


class _LinearNorm(FusedLayer):
    name = "linear_norm"

    def forward(self) -> tuple[Tensor, list[Tensor]]:
        (x,), norm = self.inputs, self.normalization
        y = self.backend.empty(len(x), len(self.weight))
        pieces = self.backend.pieces(len(x), sum(self.weight.shape))
        sums = norm.new_sums(len(pieces))
        for piece, piece_sums in zip(pieces, sums, strict=True):
            self.matmul(x[piece], self.weight.T, y[piece])
            if norm.training:
                self.backend.launch("column_sums", y[piece], piece_sums)
        norm.observe_sums(len(x), sums)
        return norm.apply(y), [y]

    def backward(
        self, gradient: Tensor, saved: Sequence[Tensor], needs_input: bool
    ) -> tuple[list[Tensor], Tensor]:
        (x,), (y,), norm = self.inputs, saved, self.normalization
        corrections = norm.corrections(norm.gradient_sums(y, gradient))
        x_gradients = [self.backend.empty(*x.shape)] if needs_input else []
        transposed = self.backend.empty(*self.weight.T.shape)
        pieces = self.backend.pieces(len(x), 2 * sum(self.weight.shape))
        scratch = self.backend.empty(*y[pieces[0]].shape)
        for piece in pieces:
            at_y = scratch[: piece.stop - piece.start]
            norm.input_gradient(y[piece], gradient[piece], corrections, at_y)
            self.add_weight_gradient(x[piece], at_y, transposed, piece.start == 0)
            if needs_input:
                self.matmul(at_y, self.weight, x_gradients[0][piece])
        return x_gradients, transposed.T

    @staticmethod
    def fake(
        inputs: Sequence[Tensor], weight: Tensor, training: bool
    ) -> tuple[Tensor, list[Tensor]]:
        shape = inputs[0].shape[0], weight.shape[0]
        return weight.new_empty(shape), [weight.new_empty(shape)]


_call = register(_LinearNorm)
