"""Runs one side of one case in a process of its own, which takes a turn when it is told to.

Peak memory is only meaningful in a fresh process, and the allocator's settings hold for all of one.
"""

import ctypes
import multiprocessing
import os
import statistics
import time
from pathlib import Path
from resource import RUSAGE_SELF, getrusage
from unittest.mock import patch

from bench.memory import status_megabytes

# What holds pcssl, torch's own kernels, oneDNN, MKL and OpenBLAS to AVX2.
AVX2_ALONE = {
    "PCSSL_CPU": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_RETRIES, _FEW_FAULTS = 6, 1000
_SETTLING = 0.03  # seconds, for the last contender's idle threads to stop spinning

multiprocessing.set_forkserver_preload(["pytest", "torch._dynamo", "bench.workloads"])


class Contender:
    """It starts to set itself up at once, so that several compile side by side."""

    digest = megabytes = None

    def __init__(self, case, side):
        # The libraries read their settings as they load, which only a new interpreter repeats.
        context = multiprocessing.get_context("spawn" if case.avx2 else "forkserver")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, case, side))
        with patch.dict(os.environ, AVX2_ALONE if case.avx2 else {}), theirs:
            self._process.start()

    def wait_until_ready(self):
        if self.digest is None:
            self.digest, self.megabytes = self._pipe.recv()

    def run(self, seconds=0.0):
        """The median time of one run, among as many as fill `seconds`."""
        self._pipe.send(seconds)
        return self._pipe.recv()

    def take_turn(self, seconds=0.1):
        time.sleep(_SETTLING)
        return self.run(seconds)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()


def _keep_freed_memory():
    """Page faults on its large tensors otherwise double PyTorch's time, and make it erratic.

    This is MALLOC_MMAP_MAX_=0, with MALLOC_TRIM_THRESHOLD_ beyond reach.
    """
    mallopt = ctypes.CDLL(None).mallopt
    assert mallopt(_M_MMAP_MAX, 0)
    assert mallopt(_M_TRIM_THRESHOLD, -1)


def _growth_in_memory(work):
    ctypes.CDLL(None).malloc_trim(0)  # or the work would reuse what making its input has freed
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status_megabytes("VmRSS")
    work.run()
    work.run()  # the second run may find the first one's blocks of no use
    return status_megabytes("VmHWM") - before


def _times(work, retries):
    """A peer's heap grows over its first few runs, and their page faults are not its best."""
    while True:
        faults, start = getrusage(RUSAGE_SELF).ru_minflt, time.perf_counter()
        work.run()
        seconds = time.perf_counter() - start
        if retries and getrusage(RUSAGE_SELF).ru_minflt - faults > _FEW_FAULTS:
            retries -= 1
        else:
            yield seconds


def _serve(pipe, case, side):
    import torch

    from bench import cases, workloads

    def set_up(size):
        torch.manual_seed(0)
        return getattr(workloads, case.workload)(side, **size)

    assert not case.avx2 or torch.backends.cpu.get_cpu_capability() == "AVX2"
    megabytes = None
    if side in case.weighed:
        set_up(cases.tiny(case.size)).run()  # so that loading code is not the work's memory
    work = set_up(case.size)
    if side in case.weighed:
        megabytes = _growth_in_memory(work)
    if not side.startswith("pcssl"):
        _keep_freed_memory()
    pipe.send((work.digest(work.run()).item(), megabytes))
    runs = _times(work, retries=0 if side.startswith("pcssl") else _RETRIES)
    while True:
        seconds, times = pipe.recv(), []
        while not times or sum(times) < seconds:
            times.append(next(runs))
        pipe.send(statistics.median(times))
