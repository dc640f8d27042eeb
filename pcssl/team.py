"""The processes of one run, and what they tell each other on the host.

One process alone does not import torch here.
"""

import atexit
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory
from time import monotonic, sleep
from typing import Any, TypeVar

from pcssl.errors import PcsslError

Plain = TypeVar("Plain")


@dataclass(frozen=True)
class Team:
    """Rank 0 leads: it alone reads and writes the run's folder.

    The methods that exchange something must be called by all processes, in the same order.
    """

    rank: int = 0
    size: int = 1
    group: Any = None

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def shard_sizes(self, count: int) -> tuple[int, ...]:
        """As equal as can be. The leader, which has more to do, gets no more than any other."""
        return tuple((count + rank) // self.size for rank in range(self.size))

    def shard(self, count: int) -> slice:
        """This process's part of `count` things."""
        sizes = self.shard_sizes(count)
        return slice(sum(sizes[: self.rank]), sum(sizes[: self.rank + 1]))

    def highest(self, *numbers: int) -> list[int]:
        """Of each of the numbers, the highest that any process has."""
        if self.size == 1:
            return list(numbers)
        import torch

        found = torch.tensor(numbers, dtype=torch.int64, device="cpu")
        with keeping_contact():
            torch.distributed.all_reduce(found, torch.distributed.ReduceOp.MAX, self.group)
        return found.tolist()

    def leaders_bytes(self, make: Callable[[], bytes]) -> bytes:
        """Call `make` on the leader alone. Every process gets its result, or its error."""
        if self.size == 1:
            return make()
        try:
            message = make() if self.leads else b""
        except (PcsslError, OSError) as error:
            self._broadcast(str(error).encode(errors="backslashreplace"), failed=True)
            raise
        message, failed = self._broadcast(message, failed=False)
        if failed:
            raise PcsslError(message.decode())
        return message

    def leaders(self, make: Callable[[], Plain]) -> Plain:
        """The same for a value that JSON can hold."""
        value: Plain = json.loads(self.leaders_bytes(lambda: json.dumps(make()).encode()))
        return value

    @contextmanager
    def leaders_file(self, path: Path) -> Iterator[Path]:
        """The leader's `path`, or a copy of it for a process that may be on another machine."""
        content = self.leaders_bytes(path.read_bytes) if self.size > 1 else b""
        if self.leads:
            yield path
            return
        with TemporaryDirectory() as folder:
            (copy := Path(folder, path.name)).write_bytes(content)
            yield copy

    def _broadcast(self, message: bytes, failed: bool) -> tuple[bytes, bool]:
        import torch

        length, any_failed = self.highest(len(message), failed)
        room = bytearray(message if self.leads else length)
        if length:
            with keeping_contact():
                torch.distributed.broadcast(
                    torch.frombuffer(room, dtype=torch.uint8), 0, self.group
                )
        return bytes(room), bool(any_failed)


ALONE = Team()


@contextmanager
def keeping_contact() -> Iterator[None]:
    """Gloo reports a process that has gone as a plain RuntimeError."""
    try:
        yield
    except RuntimeError as error:
        raise PcsslError(
            f"Lost contact with another process of this run ({_cause_of(error)}). If that one "
            "printed an error, mend it. Then start all again with --resume."
        ) from error


def _cause_of(error: Exception) -> str:
    """The first sentence of one of torch.distributed's errors, without its source files."""
    return re.split(r"\.\s|\n", re.sub(r"\[/\S*\] ", "", str(error)))[0]


@cache
def launched_team() -> Team:
    """Join the processes that torchrun, or a launcher with the same variables, has started."""
    if os.environ.get("WORLD_SIZE", "") in ("", "1"):
        return ALONE
    import torch

    dist: Any = torch.distributed  # Its types leave out the stores.

    # NCCL connects at the first collective on a GPU, so a run on CPUs never starts it.
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    if dist.is_initialized():
        return Team(dist.get_rank(), dist.get_world_size(), dist.new_group(backend=backend))
    try:
        store, rank, size = next(dist.rendezvous("env://"))
        own = dist.PrefixStore(_name_of_this_start(store, rank, size), store)
        dist.init_process_group(backend, store=own, rank=rank, world_size=size)
    except (ValueError, RuntimeError) as error:
        raise PcsslError(
            f"WORLD_SIZE is {os.environ['WORLD_SIZE']}, but the processes cannot meet "
            f"({_cause_of(error)}). Start them with torchrun, or unset WORLD_SIZE."
        ) from error
    atexit.register(dist.destroy_process_group)
    return Team(rank, size)


def _name_of_this_start(store: Any, rank: int, size: int) -> str:
    """A name that all ranks agree on, and that no earlier start has used.

    After --max-restarts, torchrun's store still holds the addresses of the dead processes, and
    machines may count their restarts differently. A new ticket can have no stale answer.
    """
    if rank:
        name: str = store.get(f"pcssl/answer/{store.add('pcssl/tickets', 1)}").decode()
        store.add(name, 1)
        return name
    name, answered = f"pcssl/{token_hex(8)}", 0
    deadline = monotonic() + store.timeout.total_seconds()
    while (met := store.add(name, 0)) < size - 1:
        if monotonic() > deadline:
            raise RuntimeError(f"only {met + 1} came")
        tickets = store.add("pcssl/tickets", 0)
        for ticket in range(answered + 1, tickets + 1):
            store.set(f"pcssl/answer/{ticket}", name)
        answered = tickets
        sleep(0.01)
    return name
