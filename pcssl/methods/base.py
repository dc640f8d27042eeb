"""What a method gives the training loop."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pcssl.distributed import gather_rows
from pcssl.errors import PcsslError
from pcssl.methods.local_crops import encode_local_crops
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
    """Heads and a loss. The parameters and buffers are saved with the model.

    A method defines `compare`, or `forward` if it needs the clouds themselves. Its random draws
    must depend on `seed` and the step alone, and it may read no tensor on the host.

    Attributes:
        progress: the share of the run's steps that are done, as a 0-d tensor.
    """

    progress: Tensor

    def __init__(self, options: MethodOptions, seed: int) -> None:
        super().__init__()
        if options.local.crops and not self.takes_local_crops():
            raise PcsslError(
                f"{type(self).__name__} makes its own passes through the encoder, so it cannot "
                "take local crops. Leave out method.local.crops."
            )
        self.shared_pass, self.local, self.seed = options.shared_pass, options.local, seed
        self.register_buffer("progress", torch.zeros(()), persistent=False)

    @classmethod
    def takes_local_crops(cls) -> bool:
        return cls.compare is not Method.compare

    def forward(self, encoder: nn.Module, views: Sequence[Tensor], step: Tensor) -> Objective:
        """Return the loss of two (B, N, C) `views` at the 0-d int64 `step`."""
        a, b = self.on_views(encoder, *views)
        whole = self.compare(a, b, step)
        if not self.local.crops:
            return whole
        # A crop has the pose of the view that it is cut from, so it is compared with the other.
        crops = enumerate(encode_local_crops(encoder, views, self.local))
        losses = [self.compare(crop, (b, a)[number % 2], step).loss for number, crop in crops]
        local = torch.stack(losses).mean()
        loss = whole.loss + self.local.weight * local
        return Objective(loss, whole.terms | {"local": local}, whole.embedding)

    def compare(self, a: Tensor, b: Tensor, step: Tensor) -> Objective:
        """Return the loss of the encoder's (B, F) features of the two views."""
        raise NotImplementedError

    def begin(self, encoder: nn.Module) -> None:
        """Set up any state that follows the encoder, from its first weights."""

    def after_step(self, encoder: nn.Module, step: Tensor) -> None:
        """Update any state that follows the weights, once the optimiser has stepped."""

    def on_views(self, network: Callable[[Tensor], Tensor], *views: Tensor) -> Sequence[Tensor]:
        """Apply `network` to the views: in one pass, or to each alone."""
        if self.shared_pass:
            return network(torch.cat(views)).chunk(len(views))
        return [network(view) for view in views]

    def project(self, head: Callable[[Tensor], Tensor], *views: Tensor) -> list[Tensor]:
        """Apply `head` to the views, and return each one's global batch in float32 at least."""
        return [gather_rows(at_least_float32(each)) for each in self.on_views(head, *views)]


def at_least_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def weighted_sum(terms: Mapping[str, Tensor], weights: Mapping[str, float]) -> Tensor:
    """Add up the terms, each times its weight."""
    return torch.stack([weights[name] * term for name, term in terms.items()]).sum()
