"""PointMoment's statistics: mixed moments of any order, and the invariance term."""

import math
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
    return _mixed_moments(z, wanted)[0] if is_native(z) else mixed_moments_reference(z, wanted)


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


def _share(z: Tensor, order: int) -> float:
    """What one pair's polynomial weighs in the mean over pairs and tuples."""
    return 1 / (len(z) ** 2 * math.comb(z.shape[1], order))


def _moments_kernel(z: Tensor, orders: Sequence[int]) -> tuple[Tensor, Tensor]:
    backend = backend_of(z)
    polynomials = backend.empty(len(z), len(z), max(orders), dtype=torch.float64)
    backend.launch("mixed_moments", z.contiguous(), polynomials)
    sums = polynomials.sum((0, 1))
    means = [sums[order - 1] * _share(z, order) for order in orders]
    return torch.stack(means).float(), polynomials


def _moments_fake(z: Tensor, orders: Sequence[int]) -> tuple[Tensor, Tensor]:
    pairs = z.shape[0], z.shape[0], max(orders)
    return z.new_empty(len(orders)), z.new_empty(pairs, dtype=torch.float64)


def _gradient_kernel(
    z: Tensor, polynomials: Tensor, orders: Sequence[int], gradient: Tensor
) -> Tensor:
    backend = backend_of(z)
    weights, out = polynomials.new_zeros(max(orders)), backend.empty(*z.shape)
    for order, part in zip(orders, gradient, strict=True):
        weights[order - 1].add_(part, alpha=_share(z, order))
    backend.launch("mixed_moments_gradient", z.contiguous(), polynomials, weights, out)
    return out


def _moments_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(inputs[0], output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.orders = inputs[1]


_gradient = define("mixed_moments_backward", _gradient_kernel, lambda z, *_: z.new_empty(z.shape))
_mixed_moments = define(
    "mixed_moments",
    _moments_kernel,
    _moments_fake,
    backward=lambda ctx, gradient, _: (_gradient(*ctx.saved_tensors, ctx.orders, gradient), None),
    setup_context=_moments_context,
)


def _invariance_pass(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Each feature's term, and the gradients of their mean: one short pass gives both."""
    backend = backend_of(a)
    terms, gradients = backend.empty(a.shape[1]), backend.empty(2, *a.shape)
    backend.launch("invariance", a.contiguous(), b.contiguous(), terms, *gradients)
    return terms, gradients


def _invariance_kernel(a: Tensor, b: Tensor) -> Tensor:
    return _invariance_pass(a, b)[0].mean()


def _invariance_gradient_kernel(a: Tensor, b: Tensor, gradient: Tensor) -> Tensor:
    return _invariance_pass(a, b)[1].mul_(gradient)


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
