"""SimCLR (Chen et al., 2020): each view picks out its partner among the views of the batch."""

from torch import Tensor

from pcssl.methods.base import Method, Objective
from pcssl.methods.contrastive import NTXentLoss
from pcssl.methods.heads import projection_head
from pcssl.methods.options import SimCLROptions


class SimCLR(Method):
    def __init__(self, in_features: int, options: SimCLROptions, seed: int) -> None:
        super().__init__(options, seed)
        self.projector = projection_head(in_features, options.hidden_width, options.embedding_width)
        self.loss = NTXentLoss(options.temperature, options.negatives)

    def compare(self, a: Tensor, b: Tensor, step: Tensor) -> Objective:
        za, zb = self.project(self.projector, a, b)
        loss = self.loss(za, zb)
        return Objective(loss, {"contrast": loss}, za)
