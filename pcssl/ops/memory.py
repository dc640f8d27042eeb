"""A caching allocator for the CPU kernels' large tensors.

malloc gives large blocks back to the system at once, and faulting their pages in again costs more
than most kernels do. Like torch's CUDA allocator, this keeps a block once its tensor is gone.
"""

import math
import threading
import weakref
from collections import deque

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_SMALLEST = 1 << 18  # bytes; malloc reuses smaller blocks well enough
_ALIGNMENT = 64
_SLACK = 1.25  # the cache never takes the total beyond this times the most that was in use


class BlockCache:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # A tensor may die in any thread, even inside `empty`, so its block waits here first.
        self._returned: deque[NDArray[np.uint8]] = deque()
        self._idle: list[NDArray[np.uint8]] = []  # longest idle first
        self._in_use = self._peak = 0

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        size = math.prod(shape) * dtype.itemsize
        if size < _SMALLEST:
            return torch.empty(shape, dtype=dtype, device="cpu")
        with self._lock:
            block = self._take(size + _ALIGNMENT)
        start = -block.ctypes.data % _ALIGNMENT
        array = np.ndarray(shape, str(dtype).removeprefix("torch."), block, start)
        # The tensor's storage holds `array` for as long as any view of it lives.
        weakref.finalize(array, self._returned.append, block)
        return torch.from_numpy(array)

    def release(self) -> None:
        """Give every block that no tensor uses back to the system."""
        with self._lock:
            self._collect()
            self._idle.clear()
            self._peak = self._in_use

    def _collect(self) -> None:
        while self._returned:
            self._idle.append(self._returned.popleft())
            self._in_use -= len(self._idle[-1])

    def _take(self, size: int) -> NDArray[np.uint8]:
        self._collect()
        # Of the tightest blocks the latest, which may still be in the processor's cache.
        fits = [(len(b), -i) for i, b in enumerate(self._idle) if size <= len(b) <= 2 * size]
        if fits:
            block = self._idle.pop(-min(fits)[1])
        else:
            needed = self._in_use + size
            while sum(map(len, self._idle)) > _SLACK * max(self._peak, needed) - needed:
                del self._idle[0]
            block = np.empty(size, np.uint8)  # NumPy asks Linux for huge pages
        self._in_use += len(block)
        self._peak = max(self._peak, self._in_use)
        return block


cpu_blocks = BlockCache()


def release_memory() -> None:
    """Give back the memory that the CPU operators keep for their next call."""
    cpu_blocks.release()
