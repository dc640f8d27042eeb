"""Puts the stored clouds where the view kernel can read them."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pcssl.data.dataset import Indices

# The rest of a GPU's free memory is left to the activations.
_RESIDENT_SHARE = 0.25


class Feed:
    """A whole (S, ...) array on the device."""

    def __init__(self, stored: Tensor) -> None:
        self.stored = stored

    def stage(self, batch: Indices) -> None:
        """Called on the host before each step, with its clouds."""

    def rows(self, batch: Tensor) -> Tensor:
        """Where the step's clouds are in `stored`."""
        return batch


class StreamedFeed(Feed):
    """Room for one batch on the device, filled before each step without waiting for it."""

    def __init__(self, array: NDArray[np.float32], batch_size: int, device: torch.device) -> None:
        super().__init__(torch.empty(batch_size, *array.shape[1:], device=device))
        self._array, self._rows = array, torch.arange(batch_size, device=device)

    def stage(self, batch: Indices) -> None:
        # torch hands out a pinned block again only when the copy from it is done.
        staged = torch.empty(self.stored.shape, pin_memory=self.stored.is_cuda)
        staged.numpy()[:] = self._array[batch]
        self.stored.copy_(staged, non_blocking=True)

    def rows(self, batch: Tensor) -> Tensor:
        return self._rows


def _fits(size: int, device: torch.device) -> bool:
    return device.type != "cuda" or size <= _RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]


def feed_for(array: NDArray[np.float32], batch_size: int, device: torch.device) -> Feed:
    """The whole array on `device` if it fits there, and otherwise a batch at a time."""
    if _fits(array.nbytes, device):
        return Feed(torch.from_numpy(array).to(device))
    return StreamedFeed(array, batch_size, device)
