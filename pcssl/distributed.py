"""The collectives that make a sharded batch behave as one. Each is the identity in one process.

Every rank computes the same loss from the gathered batch, so what they differentiate together is
that loss once for each rank, and a parameter's gradient is the mean of theirs. This holds for a
parameter that acts before the gathering and for one that acts after it. Shards may differ in size.
None of this reads a tensor on the host.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from pcssl.team import keeping_contact


class _Sharding(NamedTuple):
    group: Any = None
    sizes: tuple[int, ...] = (1,)
    rank: int = 0


_sharding = _Sharding()


@contextmanager
def sharded_over(group: Any, sizes: Sequence[int]) -> Iterator[None]:
    """Treat the batches of `group`'s ranks, of `sizes` clouds, as one, forward and backward.

    This is explicit so that pcssl's layers never communicate unasked in someone else's job.
    """
    global _sharding
    outer = _sharding
    _sharding = _Sharding(group, tuple(sizes), dist.get_rank(group) if len(sizes) > 1 else 0)
    try:
        yield
    finally:
        _sharding = outer


def world_size() -> int:
    return len(_sharding.sizes)


def first_position() -> int:
    """Where this rank's shard starts in the global batch."""
    return sum(_sharding.sizes[: _sharding.rank])


def _sum_in_place(tensor: Tensor) -> Tensor:
    with keeping_contact():
        dist.all_reduce(tensor, group=_sharding.group)
    return tensor


class _AllSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, used_alike: bool) -> Tensor:
        ctx.used_alike = used_alike
        return _sum_in_place(tensor.clone(memory_format=torch.contiguous_format))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        # Where all ranks have the same gradient, its sum needs no message.
        return gradient * world_size() if ctx.used_alike else all_sum(gradient), None


_all_sum: Callable[[Tensor, bool], Tensor] = _AllSum.apply


def all_sum(tensor: Tensor) -> Tensor:
    """The sum over ranks, for each rank to use on its own shard."""
    if world_size() == 1:
        return tensor
    return _all_sum(tensor, False)


def gather_rows(rows: Tensor) -> Tensor:
    """Every rank's rows in rank order, for a loss that all ranks compute alike.

    Each cloud has the same number of rows.
    """
    if world_size() == 1:
        return rows
    sizes, own = _sharding.sizes, _sharding.sizes[_sharding.rank]
    each, odd = divmod(len(rows), own)
    if odd:
        raise ValueError(f"{len(rows)} rows are not the same number for each of {own} clouds")
    margins = each * first_position(), each * sum(sizes[_sharding.rank + 1 :])
    return _all_sum(torch.nn.functional.pad(rows, (0, 0) * (rows.ndim - 1) + margins), True)


def merge_moments(moments: Tensor) -> Tensor:
    """Merge the ranks' (count, mean, sum of squared deviations), each a row of `moments`."""
    if world_size() == 1:
        return moments
    # Plain sums keep the message's size apart from the number of ranks; float64 keeps the digits.
    count, mean, deviations = moments.double()
    sums = torch.stack([count, count * mean, deviations + count * mean.square()])
    count, total, squares = all_sum(sums)
    mean = total / count
    return torch.stack([count, mean, (squares - total * mean).clamp_min(0)]).to(moments.dtype)


def average_gradients(gradients: Sequence[Tensor]) -> None:
    """Turn the ranks' parameter gradients into those of the global batch, in one message."""
    if world_size() == 1:
        return
    joined = _sum_in_place(torch.cat([each.flatten() for each in gradients])).div_(world_size())
    parts = joined.split([each.numel() for each in gradients])
    means = [part.view(each.shape) for part, each in zip(parts, gradients, strict=True)]
    torch._foreach_copy_(list(gradients), means)
