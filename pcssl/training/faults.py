"""Noticing that training has gone wrong, and saying where."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from pcssl import distributed
from pcssl.errors import PcsslError
from pcssl.team import Team

_NEVER = torch.iinfo(torch.int64).max


class DivergedError(PcsslError):
    """Something in the training became NaN or infinite."""


def _diverged(steps: int, what: str) -> DivergedError:
    return DivergedError(
        f"Training diverged at step {steps:,}: {what} became NaN or infinite. Lower "
        "optimizer.lr, and check that the clouds are scaled to about the unit sphere."
    )


class FiniteWatch:
    """Notes on the device the first step at which each loss term or gradient is not finite."""

    def __init__(self) -> None:
        self._terms: tuple[str, ...] = ()
        self._parameters: tuple[str, ...] = ()
        self._first_bad: Tensor | None = None

    def observe(
        self, step: Tensor, terms: tuple[str, ...], values: Tensor, gradients: Mapping[str, Tensor]
    ) -> None:
        norms = torch.stack(torch._foreach_norm(list(gradients.values())))
        finite = torch.cat([values, norms]).isfinite()
        bad = step.expand_as(finite).masked_fill(finite, _NEVER)
        if self._first_bad is None:
            self._terms, self._parameters, self._first_bad = terms, tuple(gradients), bad
        torch.minimum(self._first_bad, bad, out=self._first_bad)

    def check(self) -> None:
        """Raise DivergedError for what broke first. This waits for the device."""
        steps = [] if self._first_bad is None else self._first_bad.tolist()
        if (first := min(steps, default=_NEVER)) == _NEVER:
            return
        names = (*self._terms, *self._parameters)
        broken = [name for name, step in zip(names, steps, strict=True) if step == first]
        terms = [name for name in broken if name in self._terms]
        # The backward pass meets the last layers first.
        raise _diverged(first + 1, ", ".join(terms) or f"the gradient of {broken[-1]}")


def require_finite(steps: int, tensors: Mapping[str, Tensor]) -> None:
    """An update can overflow although its gradient is finite."""
    sums = {name: t.detach().sum().double() for name, t in tensors.items() if t.is_floating_point()}
    for name, finite in zip(
        sums, torch.stack(list(sums.values())).isfinite().tolist(), strict=True
    ):
        if not finite:
            raise _diverged(steps, name.removeprefix("task."))


def require_agreement(task: nn.Module, loss: Tensor, team: Team) -> None:
    """Refuse a method that sees only its own shard, which would silently train otherwise."""
    own = {"the loss": loss} | {n: b for n, b in task.named_buffers() if b.is_floating_point()}
    values = [each.detach().double().flatten() for each in own.values()]
    with distributed.sharded_over(team.group, [1] * team.size):
        rows = distributed.gather_rows(torch.cat(values)[None])
    differs = ~rows.isclose(rows[0], rtol=1e-4, atol=1e-6, equal_nan=True).all(dim=0)
    for name, part in zip(own, differs.split([len(each) for each in values]), strict=True):
        if part.any():
            raise PcsslError(
                f"The processes differ in {name}, so this method does not see the global batch. "
                "Compute its loss from the outputs of Method.project, and normalise with pcssl's "
                "LinearNorm in place of torch's BatchNorm; or train in one process."
            )


def _is_out_of_memory(error: BaseException | None) -> bool:
    """torch's CPU allocator, and C++'s, have no error type of their own."""
    if error is None:
        return False
    typed = isinstance(error, MemoryError | torch.OutOfMemoryError)
    worded = "can't allocate memory" in str(error) or "bad_alloc" in str(error)
    return typed or worded or _is_out_of_memory(error.__cause__)


@contextmanager
def naming_memory_settings(batch_size: int, points: int) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, PcsslError) as error:
        if not _is_out_of_memory(error):
            raise
        raise PcsslError(
            f"Out of memory. Lower --batch-size (now {batch_size:,}) or --points (now "
            f"{points:,}): a step's memory grows with both. To keep them, share the batch among "
            "more GPUs or machines with torchrun."
        ) from error
