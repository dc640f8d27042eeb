"""Sampling many files, on every core."""

from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from pathlib import Path
from time import perf_counter
from typing import NamedTuple, Protocol

import numpy as np

from pcssl.data.readers.shape import UnreadableError
from pcssl.data.sampling import Sampled
from pcssl.errors import PcsslError

# About what it takes to start the workers.
_WORTH_STARTING_SECONDS = 1.0
_TRIAL_SECONDS = 0.05
# Tasks are cut to take about this long, and their results to about this size.
_TASK_SECONDS = 0.1
_TASK_BYTES = 4 << 20


class FileSampler(Protocol):
    """Its repr is part of the cache's key."""

    @property
    def record(self) -> np.dtype[np.void]: ...

    def sample_file(self, path: Path) -> Sampled: ...


class Failure(NamedTuple):
    reason: str
    lasting: bool  # whether it will recur as long as the file stays the same


def sample_files(
    sampler: FileSampler, root: Path, names: Sequence[str], later: int = 0
) -> Iterator[Sampled | Failure]:
    """Each file's result, in order. The first files show whether the rest are worth workers.

    The workers stay for a while, so the files that will be asked for `later` count too.
    """
    from joblib import Parallel, cpu_count, delayed

    cores, done, spent = cpu_count(), 0, 0.0
    while done < len(names):
        left = len(names) - done
        # The first file is left out of the pace, as it may import its format's library.
        pace = spent / max(1, done - 1)
        if (
            cores > 1
            and left > 1
            and spent > _TRIAL_SECONDS
            and pace * (left + later) > _WORTH_STARTING_SECONDS
        ):
            break
        start = perf_counter()
        yield from _sample(sampler, root, names[done : done + 1])
        spent += (perf_counter() - start) * bool(done)
        done += 1
    else:
        return
    size = max(1, min(int(_TASK_SECONDS / pace), _TASK_BYTES // sampler.record.itemsize))
    tasks = (
        delayed(_sample)(sampler, root, names[n : n + size]) for n in range(done, len(names), size)
    )
    try:
        for results in Parallel(min(cores, left), return_as="generator", batch_size=1)(tasks):
            yield from results
            done += len(results)
    except BrokenExecutor as error:
        raise PcsslError(
            f"A process died while reading {root / names[done]} or a file soon after it, most "
            "likely for want of memory. Set LOKY_MAX_CPU_COUNT=1 to read one file at a time."
        ) from error


def _sample(sampler: FileSampler, root: Path, names: Sequence[str]) -> list[Sampled | Failure]:
    results: list[Sampled | Failure] = []
    for name in names:
        try:
            results.append(sampler.sample_file(root / name))
        except (UnreadableError, OSError) as error:
            results.append(failure_of(error))
    return results


def failure_of(error: UnreadableError | OSError) -> Failure:
    if isinstance(error, OSError):
        return Failure(f"cannot be read: {error.strerror}.", lasting=False)
    return Failure(str(error), not isinstance(error.__cause__, MemoryError | OSError))
