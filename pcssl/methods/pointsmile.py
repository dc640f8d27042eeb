"""PointSmile: feature-wise and class-wise mutual information between views (equations 7 to 14).

Its curriculum (equations 1 and 2) acts on the views, in `pcssl.augment.curriculum`.
"""

from collections.abc import Sequence
from math import log
from typing import Any

import torch
from torch import Tensor, nn

from pcssl.methods.base import Method, Objective, at_least_float32, weighted_sum
from pcssl.methods.contrastive import NTXentLoss
from pcssl.methods.heads import projection_head
from pcssl.methods.options import PointSmileOptions, PointSmileTerms


def squared_class_mass(y: Tensor) -> Tensor:
    """Eq. 14 on (B, M) assignments, with the inner sum squared; as printed it is always 1.

    From B / M when the classes are balanced to B when one takes all.
    """
    return y.sum(dim=0).square().sum() / len(y)


def class_entropy_deficit(y: Tensor) -> Tensor:
    """log M less the entropy of the mean of (B, M) assignments: 0 when they are balanced."""
    share = y.mean(dim=0).clamp_min(torch.finfo(y.dtype).tiny)
    return log(y.shape[1]) + (share * share.log()).sum()


_REGULARIZERS = {"squared": squared_class_mass, "entropy": class_entropy_deficit}


class PointSmileLoss(nn.Module):
    """L = L_Fea + L_Cls + beta * L_CR (eq. 13).

    The options are feature_weight, class_weight, regularizer_weight, regularizer,
    feature_temperature, class_temperature and negatives.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.options = given = PointSmileTerms(**options)
        self.weights = {
            "feature": given.feature_weight,
            "class": given.class_weight,
            "regularizer": given.regularizer_weight if given.regularizer != "none" else 0.0,
        }
        self.feature_loss = NTXentLoss(given.feature_temperature, given.negatives)
        self.class_loss = NTXentLoss(given.class_temperature, given.negatives)

    def forward(self, projections: Sequence[Tensor], logits: Sequence[Tensor]) -> Tensor:
        """From the two views' (B, D) projections, and their (B, M) logits of the clusters."""
        return self.objective(projections, logits).loss

    def objective(self, projections: Sequence[Tensor], logits: Sequence[Tensor]) -> Objective:
        """The loss with its unweighted terms. A pair that no term uses may be empty."""
        terms = {}
        assignments = [at_least_float32(each).softmax(dim=1) for each in logits]
        if self.weights["feature"]:
            # Equations 7 to 9 contrast rows: one for each cloud.
            terms["feature"] = self.feature_loss(*projections)
        if self.weights["class"]:
            # Equations 10 to 12 contrast columns: one for each class.
            terms["class"] = self.class_loss(*(y.T for y in assignments))
        if self.weights["regularizer"]:
            first, second = map(_REGULARIZERS[self.options.regularizer], assignments)
            terms["regularizer"] = (first + second) / 2
        return Objective(weighted_sum(terms, self.weights), terms, [*projections, *logits][0])


class PointSmile(Method):
    """A head that no term uses is not built."""

    def __init__(self, in_features: int, options: PointSmileOptions, seed: int) -> None:
        super().__init__(options, seed)
        self.loss = PointSmileLoss(**options.model_dump(include={*PointSmileTerms.model_fields}))
        self.projector = self.classifier = None
        if self.loss.weights["feature"]:
            self.projector = projection_head(
                in_features, options.hidden_width, options.embedding_width
            )
        if self.loss.weights["class"] or self.loss.weights["regularizer"]:
            self.classifier = projection_head(
                in_features, options.hidden_width, options.clusters, bias=True
            )

    def compare(self, a: Tensor, b: Tensor, step: Tensor) -> Objective:
        heads = self.projector, self.classifier
        return self.loss.objective(*(self.project(head, a, b) if head else () for head in heads))
