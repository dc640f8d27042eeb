"""A plain linear map on the back end's own dense product, for a network's last layer."""

from typing import Any

from torch import Tensor

from pcssl.ops.backends import backend_of, is_native
from pcssl.ops.library import define, widened, without_autocast


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """x (..., K) times the transpose of weight (C, K), in float32 even under autocast."""
    x = widened(x)
    if not is_native(x):
        with without_autocast(x):
            return x @ weight.to(x.dtype).T
    out: Tensor = _product(x.reshape(-1, x.shape[-1]), weight.float().T)
    return out.view(*x.shape[:-1], weight.shape[0])


def _kernel(a: Tensor, b: Tensor) -> Tensor:
    backend = backend_of(a)
    a, b = (factor if 1 in factor.stride() else factor.contiguous() for factor in (a, b))
    return backend.matmul(a, b, backend.empty(len(a), b.shape[1]))


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    (a, b), (needs_a, needs_b) = ctx.saved_tensors, ctx.needs_input_grad
    at_a = _product(gradient, b.T) if needs_a else None
    return at_a, _product(gradient.T, a).T if needs_b else None


_product = define(
    "linear",
    _kernel,
    lambda a, b: a.new_empty(a.shape[0], b.shape[1]),
    backward=_backward,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)
