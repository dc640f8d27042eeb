"""Layers that follow one another on every row.

Only each linear map's output y is stored. The next layer normalises and activates it as it reads,
and adds up the sums for that BatchNorm's gradient as it writes its own.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from pcssl.ops.backend import InputGradient, Rows
from pcssl.ops.fused_layer import FusedLayer, Layer, check_layer
from pcssl.ops.library import widened

Differentiate = Callable[[Rows, InputGradient], None]


def checked_parts(x: Tensor | Sequence[Tensor], layers: Sequence[Layer]) -> list[Tensor]:
    parts = [widened(part) for part in ([x] if isinstance(x, Tensor) else x)]
    if any(part.shape[:-1] != parts[0].shape[:-1] for part in parts):
        shapes = [tuple(part.shape) for part in parts]
        raise ValueError(f"the parts of x differ in more than their channels: {shapes}")
    width = sum(part.shape[-1] for part in parts)
    for weight, norm in layers:
        check_layer(width, weight, norm)
        width = weight.shape[0]
    return parts


def joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), dim=-1)


class PointwiseLayer(FusedLayer):
    """Subclasses give the last stage.

    The inputs are the parts of x and then, with an axis less, any offsets of the first stage.
    """

    def _by_row(self, like_inputs: list[Tensor]) -> tuple[list[Tensor], Tensor | None]:
        parts = [t.view(-1, t.shape[-1]) for t in like_inputs if t.ndim == self.inputs[0].ndim]
        return parts, like_inputs[-1] if len(parts) < len(like_inputs) else None

    def input_of(self, number: int, ys: Sequence[Tensor]) -> Rows:
        if number == 0:
            parts, offsets = self._by_row(self.inputs)
            return Rows(parts, offsets=offsets)
        return Rows([ys[number - 1]], *self.stages[number - 1].norm.activation)

    def forward_to_last(self) -> tuple[Rows, list[Tensor]]:
        """The last stage's input, and the y of each stage before it, if they are to be kept."""
        x, ys = self.input_of(0, []), []
        for stage in self.stages[:-1]:
            x = Rows([stage.dense(x)], *stage.norm.activation)
            ys += x.parts * self.keep
        return x, ys

    def backward_from_last(
        self, differentiate: Differentiate, ys: Sequence[Tensor], needs_input: bool
    ) -> list[Tensor]:
        for number in range(len(self.stages) - 1, 0, -1):
            stage, y = self.stages[number - 1], ys[number - 1]
            gradient, sums = self.backend.empty(*y.shape), stage.norm.new_sums()
            differentiate(self.input_of(number, ys), InputGradient([gradient], sums))
            differentiate = partial(stage.differentiate, stage.norm.upstream(y, gradient, sums))
        gradients = [self.backend.empty(*each.shape) for each in self.inputs if needs_input]
        parts, offsets = self._by_row(gradients)
        totals = None if offsets is None else torch.empty_like(offsets, dtype=torch.float64)
        differentiate(self.input_of(0, ys), InputGradient(parts, offsets=totals))
        return gradients if totals is None else [*gradients[:-1], totals.float()]


def fake_products(inputs: Sequence[Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
    return [w.new_empty(math.prod(inputs[0].shape[:-1]), w.shape[0]) for w in weights]
