"""What a method gives the training loop."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pcssl.distributed import gather_rows
from pcssl.methods.options import MethodOptions


class Objective(NamedTuple):
    """One batch's loss.

    Attributes:
        loss: the scalar to minimise.
        terms: its unweighted scalar terms, for the log; the same keys on every step.
        embedding: (B, D) outputs of the head, whose rank shows a collapse; None with labels.
    """

    loss: Tensor
    terms: dict[str, Tensor]
    embedding: Tensor | None = None


class Method(nn.Module):
    """Heads and a loss. The parameters and buffers are saved with the model."""

    def __init__(self, options: MethodOptions, seed: int) -> None:
        super().__init__()
        self.shared_pass = options.shared_pass
        self.seed = seed

    def forward(self, encoder: nn.Module, views: Sequence[Tensor], step: Tensor) -> Objective:
        """Return the loss of the (B, N, C) `views` at the 0-d int64 `step`.

        Random draws must depend on `self.seed` and `step` alone, and no tensor may be read on
        the host.
        """
        raise NotImplementedError

    def after_step(self, encoder: nn.Module, step: Tensor) -> None:
        """Update any state that follows the weights, once the optimiser has stepped."""

    def passes(self, views: Sequence[Tensor]) -> Sequence[Tensor]:
        """The batches to encode: all views joined, or each view alone."""
        return [torch.cat(tuple(views))] if self.shared_pass else views

    def project(
        self, head: Callable[[Tensor], Tensor], features: Sequence[Tensor], view_count: int
    ) -> list[Tensor]:
        """Apply `head` to the features of each pass, and return each view's global batch."""
        outputs = [head(each) for each in features]
        per_view = outputs[0].chunk(view_count) if self.shared_pass else outputs
        precision = torch.promote_types(outputs[0].dtype, torch.float32)
        return [gather_rows(each.to(precision)) for each in per_view]


def weighted_sum(terms: Mapping[str, Tensor], weights: Mapping[str, float]) -> Tensor:
    """Add up the terms, each times its weight."""
    return torch.stack([weights[name] * term for name, term in terms.items()]).sum()
