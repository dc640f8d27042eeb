"""Barlow Twins (Zbontar et al., 2021): the views' cross-correlation is pulled to the identity."""

import torch
from torch import Tensor
from torch.nn import functional

from pcssl.methods.base import Method, Objective, weighted_sum
from pcssl.methods.heads import projection_head
from pcssl.methods.options import BarlowTwinsOptions


class BarlowTwins(Method):
    def __init__(self, in_features: int, options: BarlowTwinsOptions, seed: int) -> None:
        super().__init__(options, seed)
        self.projector = projection_head(in_features, options.hidden_width, options.embedding_width)
        self.weights = {"invariance": 1.0, "redundancy": options.redundancy_weight}

    def compare(self, a: Tensor, b: Tensor, step: Tensor) -> Objective:
        za, zb = self.project(self.projector, a, b)
        with torch.autocast(a.device.type, enabled=False):
            first, second = (functional.batch_norm(z, None, None, training=True) for z in (za, zb))
            correlation = first.T @ second / len(first)
        diagonal = correlation.diagonal()
        terms = {
            "invariance": (1 - diagonal).square().sum(),
            "redundancy": correlation.square().sum() - diagonal.square().sum(),
        }
        return Objective(weighted_sum(terms, self.weights), terms, za)
