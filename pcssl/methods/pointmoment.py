"""PointMoment: invariance between views, and small mixed moments within one (equations 3 to 8)."""

from collections.abc import Sequence
from math import comb, perm

import torch
from torch import Tensor, nn

from pcssl.methods.base import Method, Objective, weighted_sum
from pcssl.methods.heads import projection_head
from pcssl.methods.options import MomentWeighting, PointMomentOptions
from pcssl.ops import invariance, mixed_moments, philox

# The view kernel draws from the streams below this one.
_BRANCH_STREAM = 16


def order_coefficients(
    orders: Sequence[int], width: int, weighting: MomentWeighting
) -> list[float]:
    """The factor in L_RR (eq. 4) of each order's mean squared moment.

    As printed, the sums run over ordered tuples and are divided by twice the number of unordered
    ones, which all but removes order 2. "per-order" gives every order the same factor.
    """
    if weighting == "per-order":
        return [2.0] * len(orders)
    combinations = sum(comb(width, order) for order in orders)
    return [perm(width, order) / (2 * combinations) for order in orders]


def random_branch(za: Tensor, zb: Tensor, seed: int, step: Tensor) -> Tensor:
    """One of the two embeddings, by a fair coin that depends on seed and step alone."""
    return torch.where(philox.uniform(seed, step, _BRANCH_STREAM, 1) < 0.5, za, zb)


class PointMoment(Method):
    """L = L_TI + lambda * L_RR (eq. 8)."""

    def __init__(self, in_features: int, options: PointMomentOptions, seed: int) -> None:
        super().__init__(options, seed)
        self.options = options
        self.projector = projection_head(in_features, options.hidden_width, options.embedding_width)
        active = options.active_orders
        self.orders = list(active)
        coefficients = order_coefficients(self.orders, options.embedding_width, options.weighting)
        self.weights = {"invariance": options.invariance_weight} | {
            f"moment_{order}": options.redundancy_weight * active[order] * coefficient
            for order, coefficient in zip(self.orders, coefficients, strict=True)
        }

    def forward(self, encoder: nn.Module, views: Sequence[Tensor], step: Tensor) -> Objective:
        features = [encoder(batch) for batch in self.passes(views)]
        za, zb = self.project(self.projector, features, len(views))
        terms = {}
        if self.options.invariance_weight:
            terms["invariance"] = invariance(za, zb)
        if self.orders:
            moments = self._moments(za, zb, step).unbind()
            terms |= {f"moment_{k}": value for k, value in zip(self.orders, moments, strict=True)}
        return Objective(weighted_sum(terms, self.weights), terms, za)

    def _moments(self, za: Tensor, zb: Tensor, step: Tensor) -> Tensor:
        if self.options.branch == "both":
            return (mixed_moments(za, self.orders) + mixed_moments(zb, self.orders)) / 2
        return mixed_moments(random_branch(za, zb, self.seed, step), self.orders)
