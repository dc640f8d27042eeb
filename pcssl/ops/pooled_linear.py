"""A linear map, BatchNorm and LeakyReLU on every point, pooled over the points of each cloud."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from pcssl.ops.backends import is_native
from pcssl.ops.fused_layer import FusedLayer, check_layer, register
from pcssl.ops.library import require_shape, widened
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
    if pooling == "max":
        return _call_max([_joined(parts)], weight, norm)
    return _call_max_mean(parts, weight, norm)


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
    """y = x W^T is never stored: its statistics and their gradients come from x's covariance."""

    name = "pooled_linear_max"

    def _spread(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The mean m of the rows, and W S with S their scatter matrix round m."""
        backend, depth = self.backend, rows.shape[1]
        sums = backend.empty(2, depth, dtype=torch.float64)
        backend.launch("column_sums", rows, sums)
        mean = (sums[0] / max(1, len(rows))).float()
        pieces = backend.pieces(len(rows), 2 * depth)
        scratch, scatter = backend.empty(*rows[pieces[0]].shape), backend.empty(depth, depth)
        for piece in pieces:
            centred = torch.sub(rows[piece], mean, out=scratch[: piece.stop - piece.start])
            backend.matmul(centred.T, centred, scatter, add=piece.start > 0)
        return mean, backend.matmul(self.weight, scatter, backend.empty(*self.weight.shape))

    def _mapped(self, mean: Tensor) -> Tensor:
        return (self.weight * mean).sum(1, dtype=torch.float64)

    def forward(self) -> tuple[Tensor, list[Tensor]]:
        (x,), norm = self.inputs, self.normalization
        direction = torch.where(norm.norm.gamma < 0, -1.0, 1.0)
        maxima, argmax = self.backend.product_max(x, self.weight.T * direction, self.bfloat16)
        saved = [maxima.mul_(direction), argmax]
        if norm.training:
            rows = x.flatten(0, 1)
            mean, spread = self._spread(rows)
            deviations = (spread * self.weight).sum(1, dtype=torch.float64)
            norm.observe(len(rows), self._mapped(mean), deviations)
            saved += [mean, spread]
        return norm.apply(maxima), saved

    def backward(
        self, gradient: Tensor, saved: Sequence[Tensor], needs_input: bool
    ) -> tuple[list[Tensor], Tensor]:
        (x,), norm, backend, weight = self.inputs, self.normalization, self.backend, self.weight
        winners, argmax = saved[:2]
        corrections = norm.corrections(norm.gradient_sums(winners, gradient))
        constant, per_deviation = corrections
        direct = backend.empty(*winners.shape)
        norm.input_gradient(winners, gradient, torch.zeros_like(corrections), direct)

        # The corrections reach every point as an affine map of x: x mixing + offset.
        x_gradient, depth = backend.empty(*x.shape), x.shape[2]
        if norm.training and needs_input:
            scaled = weight * -per_deviation[:, None]
            self.matmul(
                x, backend.matmul(weight.T, scaled, backend.empty(depth, depth)), x_gradient
            )
        else:
            x_gradient.zero_()
        offset = ((per_deviation * norm.affine[0] - constant)[:, None] * weight).sum(0)
        weight_gradient = backend.empty(*weight.shape)
        backend.launch(
            "winner_gradient", x, weight, direct, argmax, offset, x_gradient, weight_gradient
        )
        if norm.training:
            mean, spread = saved[2:]
            # This process's mean differs from the batch's when the batch is sharded.
            at_mean = constant + per_deviation * (self._mapped(mean) - norm.statistics[1]).float()
            weight_gradient.addr_(at_mean, mean, alpha=-x.shape[0] * x.shape[1])
            weight_gradient.addcmul_(per_deviation[:, None], spread, value=-1)
        return [x_gradient] if needs_input else [], weight_gradient

    @staticmethod
    def fake(
        inputs: Sequence[Tensor], weight: Tensor, training: bool
    ) -> tuple[Tensor, list[Tensor]]:
        shape = inputs[0].shape[0], weight.shape[0]
        saved = [weight.new_empty(shape), weight.new_empty(shape, dtype=torch.int32)]
        spread = [weight.new_empty(weight.shape[1]), weight.new_empty(weight.shape)]
        return weight.new_empty(shape), saved + spread if training else saved


class _PooledMaxMean(FusedLayer):
    """The mean needs every element of y = x W^T. Training keeps y; all else exists in pieces."""

    name = "pooled_linear_max_mean"

    def _pieces(self) -> tuple[list[slice], Tensor]:
        """The pieces of the batch, and room for one piece's joined input."""
        clouds, points, _ = self.inputs[0].shape
        pieces = self.backend.pieces(clouds, points * len(self.weight))
        return pieces, self.backend.empty(pieces[0].stop, points, self.weight.shape[1])

    def _join(self, piece: slice, scratch: Tensor) -> Tensor:
        parts = [part[piece] for part in self.inputs]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 2, out=scratch[: len(parts[0])])

    def _pool(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return self.backend.pool(y, *self.normalization.activation)

    def forward(self) -> tuple[Tensor, list[Tensor]]:
        norm, backend = self.normalization, self.backend
        clouds, points, _ = self.inputs[0].shape
        (pieces, joined), transposed = self._pieces(), self.weight.T.contiguous()
        y = backend.empty(clouds if norm.training else len(joined), points, len(self.weight))
        if norm.training:
            sums = norm.new_sums(len(pieces))
            for piece, piece_sums in zip(pieces, sums, strict=True):
                self.matmul(self._join(piece, joined), transposed, y[piece])
                backend.launch("column_sums", y[piece].flatten(0, 1), piece_sums)
            norm.observe_sums(clouds * points, sums)
            saved = [*self._pool(y), y]
        else:
            inputs = (self._join(piece, joined) for piece in pieces)
            found = [self._pool(self.matmul(x, transposed, y[: len(x)])) for x in inputs]
            saved = [torch.cat([p for p, _ in found], 1), torch.cat([a for _, a in found])]
        winners, means = saved[0][:2]
        return torch.cat([norm.apply(winners), means], dim=1), saved

    def backward(
        self, gradient: Tensor, saved: Sequence[Tensor], needs_input: bool
    ) -> tuple[list[Tensor], Tensor]:
        norm, backend, weight = self.normalization, self.backend, self.weight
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
            y = saved[2][piece] if norm.training else self.matmul(x, weight.T, at_y)
            given = y, gradient[piece], argmax[piece]
            backend.launch("pool_gradient", *given, *norm.activation, corrections, at_y)
            self.add_weight_gradient(x, at_y, transposed, piece.start == 0)
            if needs_input:
                at_x = self.matmul(at_y, weight, joined[: len(x)])
                parts = at_x.split([part.shape[2] for part in x_gradients], dim=2)
                for whole, part in zip(x_gradients, parts, strict=True):
                    whole[piece] = part
        return x_gradients, transposed.T

    @staticmethod
    def fake(
        inputs: Sequence[Tensor], weight: Tensor, training: bool
    ) -> tuple[Tensor, list[Tensor]]:
        clouds, points, channels = *inputs[0].shape[:2], weight.shape[0]
        pooled = weight.new_empty(4, clouds, channels)
        saved = [pooled, weight.new_empty(clouds, channels, dtype=torch.int32)]
        y = [weight.new_empty(clouds, points, channels)] if training else []
        return weight.new_empty(clouds, 2 * channels), saved + y


_call_max = register(_PooledMax)
_call_max_mean = register(_PooledMaxMean)
