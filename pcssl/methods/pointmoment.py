"""PointMoment: invariance between views, and small mixed moments within one (equations 3 to 8)."""

from collections.abc import Sequence
from math import comb, perm
from typing import Any

import torch
from torch import Tensor, nn

from pcssl.methods.base import Method, Objective, weighted_sum
from pcssl.methods.heads import projection_head
from pcssl.methods.options import MomentWeighting, PointMomentOptions, PointMomentTerms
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


class PointMomentLoss(nn.Module):
    """L = L_TI + lambda * L_RR (eq. 8) of two views' raw (B, D) embeddings.

    The options are invariance_weight, redundancy_weight, orders, order_weights and weighting.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.options = PointMomentTerms(**options)

    def forward(self, za: Tensor, zb: Tensor, branch: Tensor | None = None) -> Tensor:
        """The moments are those of `branch`, which is `za` or `zb`; by default of both."""
        return self.objective(za, zb, branch).loss

    def objective(self, za: Tensor, zb: Tensor, branch: Tensor | None = None) -> Objective:
        """The loss with its unweighted terms."""
        options, active = self.options, self.options.active_orders
        terms = {"invariance": invariance(za, zb)} if options.invariance_weight else {}
        weights = {"invariance": options.invariance_weight}
        if orders := list(active):
            branches = (za, zb) if branch is None else (branch,)
            moments = torch.stack([mixed_moments(z, orders) for z in branches]).mean(dim=0)
            factors = order_coefficients(orders, za.shape[1], options.weighting)
            for order, moment, factor in zip(orders, moments.unbind(), factors, strict=True):
                terms[f"moment_{order}"] = moment
                weights[f"moment_{order}"] = options.redundancy_weight * active[order] * factor
        return Objective(weighted_sum(terms, weights), terms, za)


class PointMoment(Method):
    def __init__(self, in_features: int, options: PointMomentOptions, seed: int) -> None:
        super().__init__(options, seed)
        self.projector = projection_head(in_features, options.hidden_width, options.embedding_width)
        self.loss = PointMomentLoss(**options.model_dump(include={*PointMomentTerms.model_fields}))
        self.one_branch = options.branch == "random"

    def compare(self, a: Tensor, b: Tensor, step: Tensor) -> Objective:
        za, zb = self.project(self.projector, a, b)
        branch = random_branch(za, zb, self.seed, step) if self.one_branch else None
        return self.loss.objective(za, zb, branch)
