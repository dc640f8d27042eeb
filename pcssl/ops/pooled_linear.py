"""A linear map, BatchNorm and LeakyReLU on every point, pooled over the points of each cloud."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from pcssl.ops.backends import is_native
from pcssl.ops.fused_layer import FusedLayer, Stage, check_layer, register
from pcssl.ops.library import require_shape, widened
from pcssl.ops.linear_max import directed_weight, fake_maximum, observe, row_gradient
from pcssl.ops.linear_norm import reference as linear_norm_reference
from pcssl.ops.norm import NormParameters

Pooling = Literal["max", "max-mean"]


def pooled_linear(
    x: Tensor | Sequence[Tensor], weight: Tensor, norm: NormParameters, pooling: Pooling = "max"
) -> tuple[Tensor, Tensor]:
    """Map x (B, N, K) by weight (C, K), normalise over all B N points, activate and pool.

    Several tensors stand for their concatenation along the channels. Returns the maxima (B, C),
    or the maxima then the means (B, 2C), and the statistics (3, C).
    """
    parts = [widened(part) for part in ([x] if isinstance(x, Tensor) else x)]
    for part in parts:
        require_shape("x", part, "B, N, C")
        if part.shape[:2] != parts[0].shape[:2]:
            raise ValueError(f"the parts of x differ in B or N: {[tuple(p.shape) for p in parts]}")
    check_layer(sum(part.shape[2] for part in parts), weight, norm)
    if pooling not in ("max", "max-mean"):
        raise ValueError(f"pooling must be 'max' or 'max-mean', not {pooling!r}")
    if not is_native(parts[0]):
        return reference(_joined(parts), weight, norm, pooling)
    call, inputs = (_call_max, [_joined(parts)]) if pooling == "max" else (_call_max_mean, parts)
    out, statistics = call(inputs, (weight, norm))
    return out, statistics


def reference(
    x: Tensor, weight: Tensor, norm: NormParameters, pooling: Pooling = "max"
) -> tuple[Tensor, Tensor]:
    activations, statistics = linear_norm_reference(x, weight, norm)
    maxima = activations.max(dim=1).values
    pooled = maxima if pooling == "max" else torch.cat([maxima, activations.mean(dim=1)], dim=1)
    return pooled, statistics


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), dim=2)


class _PooledMax(FusedLayer):
    name = "pooled_linear_max"

    def _pieces(self) -> list[slice]:
        clouds, points, depth = self.inputs[0].shape
        return self.backend.pieces(clouds, 2 * points * depth)

    def forward(self) -> tuple[Tensor, list[Tensor]]:
        (x,), (stage,) = self.inputs, self.stages
        backend, (direction, directed), spread = self.backend, directed_weight(stage), []
        winners, argmax = backend.product_max(x, directed, stage.bfloat16)
        if stage.norm.training:
            rows, pieces = x.shape[0] * x.shape[1], self._pieces()
            mean = (backend.column_sums(x) / max(1, rows)).float()
            scratch, scatter = (
                backend.empty(*x[pieces[0]].shape),
                backend.empty(len(mean), len(mean)),
            )
            for piece in pieces:
                centred = torch.sub(x[piece], mean, out=scratch[: len(x[piece])]).flatten(0, 1)
                backend.matmul(centred.T, centred, scatter, add=piece.start > 0)
            spread = observe(stage, rows, mean, scatter)
        return stage.norm.apply(winners.mul_(direction)), [winners, argmax, *spread]

    def backward(
        self, gradient: Tensor, saved: Sequence[Tensor], needs_input: bool
    ) -> list[Tensor]:
        (x,), (stage,) = self.inputs, self.stages
        terms = row_gradient(
            stage, gradient, saved, x.shape[0] * x.shape[1], x.new_zeros(x.shape[2])
        )
        x_gradient = self.backend.empty(*x.shape)
        for piece in self._pieces():
            self.backend.row_gradient(
                x[piece], piece, terms, x_gradient[piece], stage.weight_gradient
            )
        return [x_gradient] if needs_input else []

    @staticmethod
    def fake(
        inputs: Sequence[Tensor], weights: Sequence[Tensor], training: bool
    ) -> tuple[Tensor, list[Tensor]]:
        return fake_maximum(inputs[0].shape[:1], weights[0], training)


class _PooledMaxMean(FusedLayer):
    """The mean needs every element of y = x W^T. Training keeps y; all else exists in pieces."""

    name = "pooled_linear_max_mean"

    @property
    def stage(self) -> Stage:
        return self.stages[0]

    def _pieces(self) -> tuple[list[slice], Tensor]:
        """The pieces of the batch, and room for one piece's joined input."""
        clouds, points, _ = self.inputs[0].shape
        pieces = self.backend.pieces(clouds, points * len(self.stage.weight))
        return pieces, self.backend.empty(pieces[0].stop, points, self.stage.weight.shape[1])

    def _join(self, piece: slice, scratch: Tensor) -> Tensor:
        parts = [part[piece] for part in self.inputs]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 2, out=scratch[: len(parts[0])])

    def _pool(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return self.backend.pool(y, *self.stage.norm.activation)

    def forward(self) -> tuple[Tensor, list[Tensor]]:
        norm, backend = self.stage.norm, self.backend
        clouds, points, _ = self.inputs[0].shape
        (pieces, joined), transposed = self._pieces(), self.stage.weight.T.contiguous()
        y = backend.empty(clouds if norm.training else len(joined), points, len(self.stage.weight))
        if norm.training:
            sums = norm.new_sums(len(pieces))
            for piece, piece_sums in zip(pieces, sums, strict=True):
                self.stage.matmul(self._join(piece, joined), transposed, y[piece])
                backend.launch("column_sums", y[piece].flatten(0, 1), piece_sums)
            norm.observe_sums(clouds * points, sums)
            saved = [*self._pool(y), y]
        else:
            inputs = (self._join(piece, joined) for piece in pieces)
            found = [self._pool(self.stage.matmul(x, transposed, y[: len(x)])) for x in inputs]
            saved = [torch.cat([p for p, _ in found], 1), torch.cat([a for _, a in found])]
        winners, means = saved[0][:2]
        return torch.cat([norm.apply(winners), means], dim=1), saved

    def backward(
        self, gradient: Tensor, saved: Sequence[Tensor], needs_input: bool
    ) -> list[Tensor]:
        norm, backend, weight = self.stage.norm, self.backend, self.stage.weight
        pooled, argmax = saved[:2]
        at_maxima, at_means = gradient.chunk(2, dim=1)
        sums = norm.gradient_sums(pooled[0], at_maxima.contiguous())
        corrections = norm.corrections(sums + (pooled[2:] * at_means).sum(1, dtype=torch.float64))

        x_gradients = [backend.empty(*part.shape) for part in self.inputs if needs_input]
        transposed = backend.empty(*weight.T.shape)
        pieces, joined = self._pieces()
        scratch = backend.empty(*joined.shape[:2], len(weight))
        for piece in pieces:
            x = self._join(piece, joined)
            at_y = scratch[: len(x)]
            y = saved[2][piece] if norm.training else self.stage.matmul(x, weight.T, at_y)
            given = y, gradient[piece], argmax[piece]
            backend.launch("pool_gradient", *given, *norm.activation, corrections, at_y)
            self.stage.add_weight_gradient(x, at_y, transposed, piece.start == 0)
            if needs_input:
                at_x = self.stage.matmul(at_y, weight, joined[: len(x)])
                parts = at_x.split([part.shape[2] for part in x_gradients], dim=2)
                for whole, part in zip(x_gradients, parts, strict=True):
                    whole[piece] = part
        self.stage.weight_gradient = transposed.T
        return x_gradients

    @staticmethod
    def fake(
        inputs: Sequence[Tensor], weights: Sequence[Tensor], training: bool
    ) -> tuple[Tensor, list[Tensor]]:
        (weight,) = weights
        clouds, points, channels = *inputs[0].shape[:2], weight.shape[0]
        pooled = weight.new_empty(4, clouds, channels)
        saved = [pooled, weight.new_empty(clouds, channels, dtype=torch.int32)]
        y = [weight.new_empty(clouds, points, channels)] if training else []
        return weight.new_empty(clouds, 2 * channels), saved + y


_call_max = register(_PooledMax)
_call_max_mean = register(_PooledMaxMean)
