"""Each job runs in a fresh process, and prints its seconds, its peak memory and its result."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from bench.memory import status_megabytes


class Timing(NamedTuple):
    seconds: float
    megabytes: float
    result: float


def run(job, *arguments, cache, repeats=1):
    """The fastest of `repeats`. Importing the job's libraries is not timed."""
    command = [sys.executable, "-m", "bench.data.jobs", job.__name__, *map(str, arguments)]
    options = {"cwd": Path(__file__).parents[2], "env": os.environ | {"PCSSL_CACHE": str(cache)}}
    return min(
        Timing(*json.loads(subprocess.check_output(command, **options))) for _ in range(repeats)
    )


def pack(folder, out, points):
    from pcssl.data.packing import pack

    yield
    yield pack(folder, out, points=int(points), force=True, progress=False).splits["train"]


def trimesh_loop(folder):
    import trimesh

    yield
    yield len([trimesh.load(path).sample(1024) for path in sorted(Path(folder).rglob("*.off"))])


def open_folder(folder):
    from pcssl.data import open_data

    yield
    yield len(open_data(folder, progress=False).read("train"))


def list_and_stat(folder):
    yield
    yield len([os.stat(f"{at}/{name}") for at, _, names in os.walk(folder) for name in names])  # noqa: PTH116


if __name__ == "__main__":
    from multiprocessing import active_children

    steps = globals()[sys.argv[1]](*sys.argv[2:])
    next(steps)
    start = time.perf_counter()
    result = next(steps)
    seconds = time.perf_counter() - start
    processes = ["self", *(child.pid for child in active_children())]
    megabytes = sum(status_megabytes("VmHWM", process) for process in processes)
    print(json.dumps([seconds, megabytes, result]))
