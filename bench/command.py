"""Runs `pcssl` as a user does. As a script, it is the small parent that times and weighs it.

A process inherits its parent's peak memory, so pytest itself must not be that parent.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    """`megabytes` is the peak of the largest process."""

    seconds: float
    megabytes: float


def run(*words, cache=None):
    """Without a `cache` folder, the command finds nothing cached."""
    with tempfile.TemporaryDirectory() as empty:
        done = subprocess.run(
            [sys.executable, "-m", "bench.command", *map(str, words)],
            cwd=Path(__file__).parents[1],
            env=os.environ | {"PCSSL_CACHE": str(cache or empty)},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr
    return Cost(*json.loads(done.stdout))


if __name__ == "__main__":
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "pcssl", *sys.argv[1:]], stdout=sys.stderr, check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(json.dumps([time.perf_counter() - start, peak]))
