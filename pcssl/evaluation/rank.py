"""How many directions an embedding really uses."""

import torch
from torch import Tensor


def effective_rank(embedding: Tensor) -> float:
    """The exponential of the entropy of the singular values of a (B, D) matrix.

    It is 1 when all rows lie on one line and at most min(B, D); all zeros give 0.
    """
    singular = torch.linalg.svdvals(embedding.detach().cpu().double())
    if not singular.any():
        return 0.0
    return float(torch.special.entr(singular / singular.sum()).sum().exp())
