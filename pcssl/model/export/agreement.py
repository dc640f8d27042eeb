"""Whether a file computes what its model does."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pcssl.model.description import PROTOCOL_POINTS
from pcssl.model.export.base import Exportable, Inputs

# Rounding may swap two neighbours that are as near, which moves a few values by more than itself.
_MOST_ERROR = 0.02
_LEAST_SAME_PREDICTIONS = 0.99


class Agreement(NamedTuple):
    """Attributes:
    sizes: the (clouds, points) that were tried.
    cosine, error: of the worst cloud. The error is the difference's norm over the output's.
    same_predictions: the share of clouds or points; None for embeddings.
    """

    sizes: tuple[tuple[int, int], ...]
    cosine: float
    error: float
    same_predictions: float | None

    @property
    def is_close(self) -> bool:
        same = 1.0 if self.same_predictions is None else self.same_predictions
        return self.error <= _MOST_ERROR and same >= _LEAST_SAME_PREDICTIONS


@torch.no_grad()
def measure_agreement(model: Exportable, exported: Callable[[Inputs], Tensor]) -> Agreement:
    """Compare with the model on its own kernels, at two sizes that were not traced."""
    least = model.encoder.min_points
    usual = max(least, min(model.description.preprocessing.points, PROTOCOL_POINTS))
    sizes = (1, usual), (3, least + 100)
    cosines, errors, same = [], [], []
    for size in sizes:
        inputs = model.made_up_inputs(*size)
        wanted, found = model(**inputs).double(), exported(inputs).double()
        same.append((wanted.argmax(-1) == found.argmax(-1)).flatten())
        wanted, found = wanted.flatten(1), found.flatten(1)
        cosines.append(torch.cosine_similarity(wanted, found, eps=1e-30))
        errors.append((wanted - found).norm(dim=1) / wanted.norm(dim=1).clamp(min=1e-30))
    share = float(torch.cat(same).double().mean()) if model.network else None
    return Agreement(sizes, float(torch.cat(cosines).min()), float(torch.cat(errors).max()), share)
