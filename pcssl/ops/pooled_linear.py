"""A linear map, BatchNorm and LeakyReLU on every point, pooled over the points of each cloud."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from pcssl.ops.backend import InputGradient, Rows
from pcssl.ops.backends import backend_of, is_native
from pcssl.ops.fused_layer import Layer, register
from pcssl.ops.library import require_shape
from pcssl.ops.linear_max import fake_maximum, maximum, row_gradient, typical_activation
from pcssl.ops.linear_norm import reference as linear_norm_reference
from pcssl.ops.norm import NormParameters
from pcssl.ops.pointwise import PointwiseLayer, checked_parts, fake_products, joined

Pooling = Literal["max", "max-mean"]

_SAMPLED_ROWS = 16  # whose median is near enough to the mean of all


def pooled_linear(
    x: Tensor | Sequence[Tensor],
    weight: Tensor,
    norm: NormParameters,
    pooling: Pooling = "max",
    before: Sequence[Layer] = (),
) -> tuple[Tensor, ...]:
    """linear_norm on x (B, N, K), whole or in parts, pooled over the points.

    Returns the maxima (B, C), or the maxima then the means (B, 2C), then each layer's statistics.
    """
    layers = [*before, (weight, norm)]
    parts = checked_parts(x, layers)
    for part in parts:
        require_shape("x", part, "B, N, C")
    if pooling not in ("max", "max-mean"):
        raise ValueError(f"pooling must be 'max' or 'max-mean', not {pooling!r}")
    if not is_native(parts[0]):
        return reference(joined(parts), layers, pooling)
    return (_call_max if pooling == "max" else _call_max_mean)(parts, *layers)


def reference(x: Tensor, layers: Sequence[Layer], pooling: Pooling) -> tuple[Tensor, ...]:
    activations, *statistics = linear_norm_reference(x, *layers)
    maxima = activations.max(dim=1).values
    pooled = maxima if pooling == "max" else torch.cat([maxima, activations.mean(dim=1)], dim=1)
    return pooled, *statistics


class _PooledMax(PointwiseLayer):
    name = "pooled_linear_max"

    def _centred(self, x: Rows) -> Rows:
        if not self.stages[-1].norm.training:
            return x
        if len(self.stages) > 1:
            return x._replace(centre=typical_activation(self.stages[-2].norm))
        sample = joined([part[:: len(part) // _SAMPLED_ROWS + 1] for part in x.parts])
        middle = len(sample) // 2  # an empty shard has no median
        return x._replace(centre=sample.sort(0).values[middle : middle + 1].sum(0))

    def forward(self) -> tuple[Tensor, list[Tensor]]:
        x, ys = self.forward_to_last()
        x, groups = self._centred(x), self.inputs[0].shape[:1]
        search = partial(self.backend.product_max, x)
        out, saved = maximum(self.stages[-1], search, groups, len(x.parts[0]), x.centre)
        return out, [*ys, *saved]

    def backward(
        self, gradient: Tensor, saved: Sequence[Tensor], needs_input: bool
    ) -> list[Tensor]:
        last, of_last = self.stages[-1], saved[len(self.stages) - 1 :]

        def differentiate(x: Rows, at_x: InputGradient) -> None:
            x = self._centred(x)
            terms = row_gradient(last, gradient, of_last, len(x.parts[0]), x.centre)
            self.backend.product_max_gradient(x, terms, last.weight_gradient, at_x)

        return self.backward_from_last(differentiate, saved, needs_input)

    @staticmethod
    def fake(
        inputs: Sequence[Tensor], weights: Sequence[Tensor], training: bool, bfloat16: bool
    ) -> tuple[Tensor, list[Tensor]]:
        out, saved = fake_maximum(inputs[0].shape[:1], weights[-1], training)
        return out, fake_products(inputs, weights[:-1]) + saved


class _PooledMaxMean(PointwiseLayer):
    """The mean needs every element of y = x W^T. Only inference does without all of it at once."""

    name = "pooled_linear_max_mean"

    def forward(self) -> tuple[Tensor, list[Tensor]]:
        x, saved = self.forward_to_last()
        last, (clouds, points, _) = self.stages[-1], self.inputs[0].shape
        if last.norm.training or self.keep:
            y = last.dense(x, self.backend.wide_dtype(last.bfloat16))
            pooled, argmax = self.backend.pool(
                y.view(-1, points, y.shape[1]), *last.norm.activation
            )
            saved += [y, pooled, argmax]
        else:
            given = x, last.weight, last.bfloat16, clouds
            pooled = self.backend.dense_pool(*given, *last.norm.activation)
        return torch.cat([last.norm.apply(pooled[0]), pooled[1]], dim=1), saved

    def backward(
        self, gradient: Tensor, saved: Sequence[Tensor], needs_input: bool
    ) -> list[Tensor]:
        last, (y, pooled, argmax) = self.stages[-1], saved[-3:]
        at_maxima, at_means = gradient.chunk(2, dim=1)
        sums = last.norm.gradient_sums(pooled[0], at_maxima.contiguous())
        sums += (pooled[2:] * at_means).sum(1, dtype=torch.float64)
        upstream = last.norm.upstream(y, gradient, sums)._replace(argmax=argmax)
        return self.backward_from_last(partial(last.differentiate, upstream), saved, needs_input)

    @staticmethod
    def fake(
        inputs: Sequence[Tensor], weights: Sequence[Tensor], training: bool, bfloat16: bool
    ) -> tuple[Tensor, list[Tensor]]:
        x, shape = inputs[0], (inputs[0].shape[0], weights[-1].shape[0])
        pooled = [x.new_empty(4, *shape), x.new_empty(shape, dtype=torch.int32)]
        *ys, y = fake_products(inputs, weights)
        y = y.to(backend_of(x).wide_dtype(bfloat16))
        return x.new_empty(shape[0], 2 * shape[1]), [*ys, y, *pooled]


_call_max = register(_PooledMax)
_call_max_mean = register(_PooledMaxMean)
