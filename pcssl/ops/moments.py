"""PointMoment's statistics: mixed moments of any order, and the invariance term."""

from collections.abc import Iterable, Sequence
from operator import index
from typing import Any

import torch
from torch import Tensor

from pcssl.ops.backends import backend_of, is_native
from pcssl.ops.library import define, require_shape, widened

HIGHEST_ORDER = 64
_EPS = 1e-5


def mixed_moments(z: Tensor, orders: Iterable[int] = (2, 3)) -> Tensor:
    """One value per order K: the mean squared mixed moment of raw features z (B, D).

    Each feature is standardised over the batch, and the mean runs over all tuples of K distinct
    features. Time is O(B^2 D K) and memory O(B^2 K): no tensor of D^K moments is formed.
    """
    _require_batch("z", z)
    wanted, highest = [index(order) for order in orders], min(z.shape[1], HIGHEST_ORDER)
    if not wanted or not all(1 <= order <= highest for order in wanted):
        raise ValueError(
            f"orders must be between 1 and {highest} for {z.shape[1]} features, not {wanted}"
        )
    z = widened(z)
    if not is_native(z):
        return mixed_moments_reference(z, wanted)
    ascending = sorted(set(wanted))
    means: Tensor = _mixed_moments(z, ascending)[0]
    if wanted == ascending:
        return means
    return torch.stack([means[ascending.index(order)] for order in wanted])


def invariance(a: Tensor, b: Tensor) -> Tensor:
    """The mean over features of (1 - correlation between a and b)^2, from raw (B, D) features."""
    _require_batch("a", a)
    if a.shape != b.shape:
        raise ValueError(f"a and b must have one shape, not {tuple(a.shape)} and {tuple(b.shape)}")
    a, b = widened(a), widened(b)
    return _invariance(a, b) if is_native(a) and is_native(b) else invariance_reference(a, b)


def _require_batch(name: str, z: Tensor) -> None:
    require_shape(name, z, "B, D")
    if z.shape[0] == 0:
        raise ValueError(f"{name} must hold at least one sample")


def _standardized(z: Tensor) -> Tensor:
    return (z - z.mean(0)) * (z.var(0, correction=0) + _EPS).rsqrt()


def mixed_moments_reference(z: Tensor, orders: Sequence[int]) -> Tensor:
    """A squared batch mean is a mean over pairs of samples, of a product of u_d = z_bd z_cd."""
    z, features = _standardized(z), z.shape[1]
    u = z[:, None] * z[None]
    # At order K, entry d sums the products over the tuples up to d, divided by C(D, K).
    partial, means = (u / features).cumsum(-1), {}
    for order in range(1, max(orders) + 1):
        if order > 1:
            step = order / (features - order + 1)
            partial = (u[..., order - 1 :] * partial[..., :-1] * step).cumsum(-1)
        means[order] = partial[..., -1].mean()
    return torch.stack([means[order] for order in orders])


def invariance_reference(a: Tensor, b: Tensor) -> Tensor:
    return (1 - (_standardized(a) * _standardized(b)).mean(0)).square().mean()


def _as_bits(orders: Sequence[int]) -> int:
    """The operators take distinct orders, ascending."""
    return sum(1 << order - 1 for order in orders)


def _moments_kernel(z: Tensor, orders: Sequence[int]) -> tuple[Tensor, Tensor]:
    backend, samples = backend_of(z), z.shape[0]
    means = backend.empty(len(orders))
    polynomials = backend.empty(samples, samples, orders[-1], dtype=torch.float64)
    backend.launch("mixed_moments", z.contiguous(), _as_bits(orders), polynomials, means)
    return means, polynomials


def _moments_fake(z: Tensor, orders: Sequence[int]) -> tuple[Tensor, Tensor]:
    pairs = z.shape[0], z.shape[0], orders[-1]
    return z.new_empty(len(orders)), z.new_empty(pairs, dtype=torch.float64)


def _gradient_kernel(
    z: Tensor, polynomials: Tensor, orders: Sequence[int], gradient: Tensor
) -> Tensor:
    backend = backend_of(z)
    out, pairs = backend.empty(*z.shape), (z.contiguous(), _as_bits(orders), polynomials)
    backend.launch("mixed_moments_gradient", *pairs, gradient.contiguous(), out)
    return out


def _moments_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(inputs[0], output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.orders = inputs[1]


def _moments_backward(ctx: Any, gradient: Tensor | None, _: None) -> tuple[Tensor | None, None]:
    return None if gradient is None else _gradient(*ctx.saved_tensors, ctx.orders, gradient), None


_gradient = define("mixed_moments_backward", _gradient_kernel, lambda z, *_: z.new_empty(z.shape))
_mixed_moments = define(
    "mixed_moments",
    _moments_kernel,
    _moments_fake,
    backward=_moments_backward,
    setup_context=_moments_context,
)


def _invariance_kernel(a: Tensor, b: Tensor) -> Tensor:
    backend = backend_of(a)
    terms = backend.empty(a.shape[1])
    backend.launch("invariance", a.contiguous(), b.contiguous(), None, terms)
    return terms.mean()


def _invariance_gradient_kernel(a: Tensor, b: Tensor, gradient: Tensor) -> Tensor:
    backend = backend_of(a)
    out = backend.empty(2, *a.shape)
    backend.launch("invariance", a.contiguous(), b.contiguous(), gradient, out)
    return out


_invariance_gradient = define(
    "invariance_backward", _invariance_gradient_kernel, lambda a, *_: a.new_empty(2, *a.shape)
)
_invariance = define(
    "invariance",
    _invariance_kernel,
    lambda a, b: a.new_empty(()),
    backward=lambda ctx, gradient: _invariance_gradient(*ctx.saved_tensors, gradient).unbind(),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)
