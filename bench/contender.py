"""Runs one side of one case in a process of its own.

The allocator's settings are read when a process starts, and peak memory is only meaningful in a
fresh one. The parent sends a number of repeats a line, and times the answer.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

# Without these, page faults on its large tensors double eager PyTorch's time and make it erratic.
PEER_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "16000000000"}


class Contender:
    def __init__(self, workload, side, size, environment):
        self._process = subprocess.Popen(
            [sys.executable, "-m", "bench.contender", json.dumps([workload, side, size])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parent.parent,
            env=os.environ | environment,
            text=True,
            bufsize=1,
        )
        self.digest, self.megabytes = json.loads(self._process.stdout.readline())

    def run(self, repeats=1):
        print(repeats, file=self._process.stdin)
        if not self._process.stdout.readline():
            raise RuntimeError("the contender's process has ended")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()


def _megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def _serve(workload, side, size):
    import torch

    from bench import cases, workloads

    def set_up(**size):
        torch.manual_seed(0)
        return getattr(workloads, workload)(side, **size)

    # A tiny run first, so that loading code does not count as the work's memory.
    set_up(**cases.tiny(size)).run()
    work = set_up(**size)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _megabytes("VmRSS")
    work.run()
    result = work.run()  # the second run may find the first one's blocks of no use
    growth = _megabytes("VmHWM") - before
    print(json.dumps([work.digest(result).item(), growth]), flush=True)
    del result
    for line in sys.stdin:
        for _ in range(int(line)):
            work.run()
        print(flush=True)


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
