"""The contrastive loss between two sets of vectors."""

import torch
from torch import Tensor
from torch.nn import functional

from pcssl.methods.options import Negatives


def nt_xent(a: Tensor, b: Tensor, temperature: float, negatives: Negatives) -> Tensor:
    """InfoNCE on cosine similarity, averaged over the 2R rows of `a` and `b`, both (R, D).

    Row i of one is the positive of row i of the other. The negatives are the other 2R - 2 rows,
    or only the R - 1 of the other view.
    """
    count = len(a)
    with torch.autocast(a.device.type, enabled=False):
        rows = functional.normalize(torch.cat([a, b]), dim=1)
        logits = rows @ rows.T / temperature
        position = torch.arange(2 * count, device=a.device)
        group = position if negatives == "both-views" else position // count
        logits = logits.masked_fill(group[:, None] == group, -torch.inf)
        return functional.cross_entropy(logits, position.roll(count))
