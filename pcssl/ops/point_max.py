"""Max pooling of activations that exist anyway."""

from typing import Any

import torch
from torch import Tensor

from pcssl.ops.backends import backend_of, is_native
from pcssl.ops.library import define, require_shape, widened


def point_max(x: Tensor) -> Tensor:
    """The maxima (B, C) over the points of x (B, N, C)."""
    require_shape("x", x, "B, N, C")
    x = widened(x)
    maxima: Tensor = _operator(x)[0] if is_native(x) else x.max(dim=1).values
    return maxima


def _kernel(x: Tensor) -> tuple[Tensor, Tensor]:
    maxima, points = backend_of(x).maxima(x.contiguous())
    return maxima, points


def _fake(x: Tensor) -> tuple[Tensor, Tensor]:
    shape = x.shape[0], x.shape[2]
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.int32)


def _gradient_kernel(gradient: Tensor, winners: Tensor, points: int) -> Tensor:
    out = backend_of(gradient).empty(len(gradient), points, gradient.shape[1]).zero_()
    return out.scatter_(1, winners[:, None].long(), gradient[:, None])


def _setup_context(ctx: Any, inputs: tuple[Tensor], output: tuple[Tensor, Tensor]) -> None:
    ctx.points = inputs[0].shape[1]
    ctx.save_for_backward(output[1])


_gradient_operator = define(
    "point_max_backward",
    _gradient_kernel,
    lambda gradient, _, points: gradient.new_empty(gradient.shape[0], points, gradient.shape[1]),
)
_operator = define(
    "point_max",
    _kernel,
    _fake,
    backward=lambda ctx, gradient, _: _gradient_operator(gradient, *ctx.saved_tensors, ctx.points),
    setup_context=_setup_context,
)
