"""A linear map, BatchNorm and LeakyReLU on every row."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from pcssl.ops import norm as batch_norm
from pcssl.ops import portable
from pcssl.ops.backends import is_native
from pcssl.ops.fused_layer import Layer, register
from pcssl.ops.library import require_shape, widened
from pcssl.ops.norm import NormParameters
from pcssl.ops.pointwise import PointwiseLayer, checked_parts, fake_products, joined


def linear_norm(
    x: Tensor | Sequence[Tensor],
    weight: Tensor,
    norm: NormParameters,
    before: Sequence[Layer] = (),
    offsets: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """Map x (..., K) by weight (C, K), normalise over all rows and activate.

    Several tensors stand for their concatenation along the channels. The (weight, norm) layers
    `before` are applied first, in less time and memory than calls of their own would take. For
    x (B, N, K), `offsets` has a row for each cloud, which is added to its first linear map.

    Returns the result (..., C), then each layer's statistics (3, C): count, mean, biased variance.
    """
    layers = [*before, (weight, norm)]
    parts = checked_parts(x, layers)
    if offsets is not None:
        require_shape("x", parts[0], "B, N, C")
        if offsets.shape != (expected := (parts[0].shape[0], layers[0][0].shape[0])):
            raise ValueError(f"offsets must have shape {expected}, not {tuple(offsets.shape)}")
    if not is_native(parts[0]):
        return reference(joined(parts), *layers, offsets=offsets)
    return _call(parts if offsets is None else [*parts, offsets.float()], *layers)


def reference(x: Tensor, *layers: Layer, offsets: Tensor | None = None) -> tuple[Tensor, ...]:
    found = []
    for weight, norm in layers:
        if offsets is None and portable.serves(norm):
            x, statistics = portable.linear_norm(x, weight, norm)
        else:
            y = widened(x @ weight.to(x.dtype).T)
            x, statistics = batch_norm.reference(
                y if offsets is None else y + offsets[:, None], norm
            )
        found.append(statistics)
        offsets = None
    return x, *found


class _LinearNorm(PointwiseLayer):
    name = "linear_norm"

    def forward(self) -> tuple[Tensor, list[Tensor]]:
        x, ys = self.forward_to_last()
        last = self.stages[-1]
        y = last.dense(x)
        out = last.norm.apply(y.view(*self.inputs[0].shape[:-1], y.shape[1]))
        return out, [*ys, y]

    def backward(
        self, gradient: Tensor, saved: Sequence[Tensor], needs_input: bool
    ) -> list[Tensor]:
        last, y = self.stages[-1], saved[-1]
        gradient = gradient.view(y.shape)
        upstream = last.norm.upstream(y, gradient, last.norm.gradient_sums(y, gradient))
        return self.backward_from_last(partial(last.differentiate, upstream), saved, needs_input)

    @staticmethod
    def fake(
        inputs: Sequence[Tensor], weights: Sequence[Tensor], training: bool, bfloat16: bool
    ) -> tuple[Tensor, list[Tensor]]:
        out = inputs[0].new_empty(*inputs[0].shape[:-1], weights[-1].shape[0])
        return out, fake_products(inputs, weights)


_call = register(_LinearNorm)
