"""PointSmile: feature-wise and class-wise mutual information between views (equations 7 to 14).

Its curriculum (equations 1 and 2) acts on the views, in `pcssl.augment.curriculum`.
"""

from collections.abc import Sequence
from math import log

import torch
from torch import Tensor, nn

from pcssl.methods.base import Method, Objective, weighted_sum
from pcssl.methods.contrastive import nt_xent
from pcssl.methods.heads import projection_head
from pcssl.methods.options import PointSmileOptions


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


class PointSmile(Method):
    """L = L_Fea + L_Cls + beta * L_CR (eq. 13). A head that no term uses is not built."""

    def __init__(self, in_features: int, options: PointSmileOptions, seed: int) -> None:
        super().__init__(options, seed)
        self.options = options
        self.weights = {
            "feature": options.feature_weight,
            "class": options.class_weight,
            "regularizer": options.regularizer_weight if options.regularizer != "none" else 0.0,
        }
        self.projector = self.classifier = None
        if self.weights["feature"]:
            self.projector = projection_head(
                in_features, options.hidden_width, options.embedding_width
            )
        if self.weights["class"] or self.weights["regularizer"]:
            self.classifier = projection_head(
                in_features, options.hidden_width, options.clusters, bias=True
            )

    def forward(self, encoder: nn.Module, views: Sequence[Tensor], step: Tensor) -> Objective:
        features = [encoder(batch) for batch in self.passes(views)]
        terms = {}
        embeddings = []
        if self.projector is not None:
            za, zb = self.project(self.projector, features, len(views))
            # Equations 7 to 9 contrast rows: one for each cloud.
            temperature = self.options.feature_temperature
            terms["feature"] = nt_xent(za, zb, temperature, self.options.negatives)
            embeddings.append(za)
        if self.classifier is not None:
            logits_a, logits_b = self.project(self.classifier, features, len(views))
            terms |= self._class_terms(logits_a.softmax(dim=1), logits_b.softmax(dim=1))
            embeddings.append(logits_a)
        return Objective(weighted_sum(terms, self.weights), terms, embeddings[0])

    def _class_terms(self, ya: Tensor, yb: Tensor) -> dict[str, Tensor]:
        terms = {}
        if self.weights["class"]:
            # Equations 10 to 12 contrast columns: one for each class.
            temperature = self.options.class_temperature
            terms["class"] = nt_xent(ya.T, yb.T, temperature, self.options.negatives)
        if self.weights["regularizer"]:
            regularizer = _REGULARIZERS[self.options.regularizer]
            terms["regularizer"] = (regularizer(ya) + regularizer(yb)) / 2
        return terms
