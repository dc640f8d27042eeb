"""The collectives that make a sharded batch behave as one. Each is the identity in one process.

Every rank computes the same loss from the gathered batch and back-propagates into its own shard,
so a parameter's gradient is the sum of the ranks' gradients. Shards may differ in size.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

_group: Any = None


@contextmanager
def sharded_over(group: Any) -> Iterator[None]:
    """Treat the batches of `group`'s ranks as one, forward and backward; None for no sharing.

    This is explicit so that pcssl's layers never communicate unasked in someone else's job.
    """
    global _group
    outer, _group = _group, group
    try:
        yield
    finally:
        _group = outer


def world_size() -> int:
    return 1 if _group is None else dist.get_world_size(_group)


def rank() -> int:
    return 0 if _group is None else dist.get_rank(_group)


class _AllSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, sum_gradients: bool) -> Tensor:
        ctx.sum_gradients = sum_gradients
        total = tensor.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=_group)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return all_sum(gradient) if ctx.sum_gradients else gradient, None


_all_sum: Callable[[Tensor, bool], Tensor] = _AllSum.apply


def all_sum(tensor: Tensor) -> Tensor:
    """The sum over ranks, for each rank to use on its own shard."""
    if world_size() == 1:
        return tensor
    return _all_sum(tensor, True)


def _in_place_among(rows: Tensor, before: int, after: int) -> Tensor:
    return torch.nn.functional.pad(rows, (0, 0) * (rows.ndim - 1) + (before, after))


def _one_row_per_rank(tensor: Tensor) -> Tensor:
    return all_sum(_in_place_among(tensor[None], rank(), world_size() - rank() - 1))


def gather_rows(rows: Tensor) -> Tensor:
    """Every rank's rows in rank order, for a loss that all ranks compute alike."""
    if world_size() == 1:
        return rows
    sizes = _one_row_per_rank(torch.tensor(len(rows), device=rows.device)).tolist()
    placed = _in_place_among(rows, sum(sizes[: rank()]), sum(sizes[rank() + 1 :]))
    return _all_sum(placed, False)


def merge_moments(moments: Tensor) -> Tensor:
    """Merge the ranks' (count, mean, sum of squared deviations), each a row of `moments`."""
    if world_size() == 1:
        return moments
    counts, means, deviations = _one_row_per_rank(moments).unbind(1)
    count = counts.sum(0)
    mean = (counts * means).sum(0) / count
    return torch.stack([count, mean, (deviations + counts * (means - mean).square()).sum(0)])
