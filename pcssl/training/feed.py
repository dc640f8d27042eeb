"""Puts the stored clouds where the view kernel can read them."""

import torch
from torch import Tensor

from pcssl.data.clouds import Indices
from pcssl.data.rows import Array, Rows, pieces

# The rest of a GPU's free memory is left to the activations.
_RESIDENT_SHARE = 0.25
# A CPU reads a larger set from its mapped file at each step, which costs next to nothing.
_MOST_LOADED_BYTES = 256 << 20


class Feed:
    """A whole (S, ...) array on the device."""

    def __init__(self, stored: Tensor) -> None:
        self.stored = stored

    def stage(self, batch: Indices) -> None:
        """Called on the host before each step, with this process's clouds."""

    def rows(self, batch: Tensor) -> Tensor:
        """Where the step's clouds are in `stored`."""
        return batch


class StreamedFeed(Feed):
    """Room for one batch on the device, filled before each step without waiting for it."""

    def __init__(self, array: Array, batch_size: int, device: torch.device) -> None:
        super().__init__(torch.empty(batch_size, *array.shape[1:], device=device))
        self._array, self._rows = array, torch.arange(batch_size, device=device)

    def stage(self, batch: Indices) -> None:
        # torch hands out a pinned block again only when the copy from it is done.
        staged = torch.empty(len(batch), *self.stored.shape[1:], pin_memory=self.stored.is_cuda)
        staged.numpy()[:] = self._array[batch]
        self.stored[: len(batch)].copy_(staged, non_blocking=True)

    def rows(self, batch: Tensor) -> Tensor:
        return self._rows[: len(batch)]


def _fits(size: int, device: torch.device) -> bool:
    return device.type != "cuda" or size <= _RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]


def feed_for(array: Array, batch_size: int, device: torch.device) -> Feed:
    """The whole array on `device` if it fits there, and otherwise a batch at a time."""
    stays_on_disk = (
        isinstance(array, Rows) and device.type == "cpu" and array.nbytes > _MOST_LOADED_BYTES
    )
    if stays_on_disk or not _fits(array.nbytes, device):
        return StreamedFeed(array, batch_size, device)
    if not isinstance(array, Rows):
        return Feed(torch.from_numpy(array).to(device))
    stored = torch.empty(array.shape, device=device)
    for piece in pieces(array):
        stored[piece] = torch.from_numpy(array[piece])
    return Feed(stored)
