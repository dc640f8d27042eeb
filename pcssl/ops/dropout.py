"""Dropout whose mask is a function of seed, step and place in the batch, and is never stored."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcssl.ops import philox
from pcssl.ops.backends import backend_of, is_native
from pcssl.ops.library import define, widened

_FIRST_STREAM = 64  # the views and the methods draw from lower ones


class Draw(NamedTuple):
    """What a step's masks come from. The shard starts at `first_position` of the global batch."""

    seed: int
    step: Tensor
    first_position: int = 0


def dropout(x: Tensor, rate: float, draw: Draw | None, layer: int) -> Tensor:
    """Zero a share `rate` of x (B, ...). Without a `draw`, torch's generator gives the mask."""
    if not 0 <= rate < 1:
        raise ValueError(f"rate must be at least 0 and below 1, not {rate}")
    if rate == 0:
        return x
    if draw is None:
        return torch.nn.functional.dropout(x, rate)
    key = draw.step, philox.signed(draw.seed), _FIRST_STREAM + layer, draw.first_position
    out: Tensor = (_operator if is_native(x) else reference)(widened(x), rate, *key)
    return out


def reference(x: Tensor, rate: float, step: Tensor, seed: int, stream: int, first: int) -> Tensor:
    count = x.shape[1:].numel()
    items = torch.arange(-(-count // 4), device=x.device)
    positions = first + torch.arange(len(x), device=x.device)[:, None]
    numbers = philox.to_uniform(philox.words(seed, (items, stream, positions, step)))
    return x * (numbers.flatten(1)[:, :count].reshape(x.shape) >= rate) / (1 - rate)


def _kernel(x: Tensor, rate: float, step: Tensor, seed: int, stream: int, first: int) -> Tensor:
    backend = backend_of(x)
    out, rows = backend.empty(*x.shape), (len(x), x.shape[1:].numel())
    key = seed % 2**64, step, stream, first
    backend.launch("dropout", x.contiguous().view(rows), rate, *key, out.view(rows))
    return out


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, ctx.rate, step, *ctx.key = inputs
    ctx.save_for_backward(step)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return _operator(gradient, ctx.rate, *ctx.saved_tensors, *ctx.key), *[None] * 5


_operator = define(
    "dropout",
    _kernel,
    lambda x, *_: x.new_empty(x.shape),
    backward=_backward,
    setup_context=_setup_context,
)
