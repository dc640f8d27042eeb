"""Dividing a network's evaluation among the processes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from pcssl import distributed
from pcssl.team import Team


@contextmanager
def shared_inference(
    network: nn.Module, team: Team, before_batch: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Inside, each process runs `network` on its share of a batch, and all get the whole output.

    Nothing is padded, so the code that scores sees each cloud once, as it does in one process.
    All processes must pass the same batches.
    """
    sizes: tuple[int, ...] = ()

    def take_share(module: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        nonlocal sizes
        before_batch()
        sizes, shard = team.shard_sizes(len(arguments[0])), team.shard(len(arguments[0]))
        if not all(sizes):  # A batch of fewer clouds than processes is run by each.
            return arguments
        return tuple(each[shard] if isinstance(each, Tensor) else each for each in arguments)

    def gather(module: nn.Module, arguments: tuple[Any, ...], output: Any) -> Any:
        if not all(sizes):
            return output
        with distributed.sharded_over(team.group, sizes):
            if isinstance(output, Tensor):
                return distributed.gather_rows(output)
            return output._make(o if o is None else distributed.gather_rows(o) for o in output)

    with network.register_forward_pre_hook(take_share), network.register_forward_hook(gather):
        yield
