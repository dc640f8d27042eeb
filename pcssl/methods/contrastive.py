"""The contrastive loss between two sets of vectors."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.methods.base import at_least_float32
from pcssl.methods.options import ContrastOptions, Negatives


class NTXentLoss(nn.Module):
    """InfoNCE on cosine similarity, averaged over the 2R rows of `a` and `b`, both (R, D).

    Row i of one is the positive of row i of the other. The negatives are the other 2R - 2 rows
    ("both-views"), or only the R - 1 of the "other-view".
    """

    def __init__(self, temperature: float = 0.1, negatives: Negatives = "both-views") -> None:
        super().__init__()
        options = ContrastOptions(temperature=temperature, negatives=negatives)
        self.temperature, self.negatives = options.temperature, options.negatives

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        count = len(a)
        with torch.autocast(a.device.type, enabled=False):
            rows = functional.normalize(at_least_float32(torch.stack([a, b])), dim=2).flatten(0, 1)
            logits = rows @ rows.T / self.temperature
            position = torch.arange(2 * count, device=a.device)
            group = position if self.negatives == "both-views" else position // count
            logits = logits.masked_fill(group[:, None] == group, -torch.inf)
            return functional.cross_entropy(logits, position.roll(count))
