"""BYOL (Grill et al., 2020), as STRL uses it: predict a slow copy's output for the other view."""

from collections.abc import Sequence
from copy import deepcopy
from math import pi

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from pcssl.methods.base import Method, Objective
from pcssl.methods.heads import projection_head
from pcssl.methods.options import BYOLOptions


class BYOL(Method):
    """The copy's decay rises from `decay` to 1 along a cosine. It normalises by its own batch."""

    target: nn.Module

    def __init__(self, in_features: int, options: BYOLOptions, seed: int) -> None:
        super().__init__(options, seed)
        hidden, width = options.hidden_width, options.embedding_width
        self.projector = projection_head(in_features, hidden, width)
        self.predictor = projection_head(width, hidden, width)
        self.decay = options.decay

    def begin(self, encoder: nn.Module) -> None:
        self.target = deepcopy(nn.Sequential(encoder, self.projector)).requires_grad_(False)

    def forward(self, encoder: nn.Module, views: Sequence[Tensor], step: Tensor) -> Objective:
        pa, pb = self.project(lambda x: self.predictor(self.projector(encoder(x))), *views)
        with torch.no_grad():
            za, zb = self.project(self.target, *views)
        # The squared distance of unit vectors, in both directions.
        loss = (4 - 2 * cosine_similarity(pa, zb) - 2 * cosine_similarity(pb, za)).mean()
        return Objective(loss, {"regression": loss}, za)

    def after_step(self, encoder: nn.Module, step: Tensor) -> None:
        share = (1 - self.decay) * (1 + torch.cos(pi * self.progress)) / 2
        online = [*encoder.parameters(), *self.projector.parameters()]
        for slow, fast in zip(self.target.parameters(), online, strict=True):
            slow.lerp_(fast, share)
