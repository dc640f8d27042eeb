"""Arrays whose rows stay on disk until they are asked for."""

import mmap
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]

_PIECE_BYTES = 16 << 20


@dataclass(frozen=True)
class Rows:
    """Stands in for an array. Indexing reads the rows asked for; `np.asarray` reads them all."""

    fetch: Callable[[Indices], NDArray[Any]]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    row_bytes: int  # what reading one row touches, which may be more than it gives

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape)) * self.dtype.itemsize

    def __getitem__(self, key: Any) -> NDArray[Any]:
        first, *rest = key if isinstance(key, tuple) else (key,)
        rows = (
            np.arange(*first.indices(len(self))) if isinstance(first, slice) else np.asarray(first)
        )
        values = self.fetch(rows.reshape(-1) if rows.dtype != bool else np.flatnonzero(rows))
        return np.asarray(values[(slice(None) if rows.ndim else 0, *rest)])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        whole = np.empty(self.shape, dtype or self.dtype)
        for piece in pieces(self):
            whole[piece] = self[piece]
        return whole


Array = NDArray[Any] | Rows


def pieces(array: Array) -> Iterator[slice]:
    """Slices of rows, each small enough to hold in memory."""
    row_bytes = array.row_bytes if isinstance(array, Rows) else array[:1].nbytes
    size = max(1, _PIECE_BYTES // max(1, row_bytes))
    return (slice(start, start + size) for start in range(0, len(array), size))


def take(array: Array, indices: Indices) -> Array:
    """The rows at `indices`, still on disk if `array` is."""
    if not isinstance(array, Rows):
        return array[indices]
    shape = len(indices), *array.shape[1:]
    return Rows(lambda rows: array.fetch(indices[rows]), shape, array.dtype, array.row_bytes)


def transform(array: Array, change: Callable[[NDArray[Any], Indices], NDArray[Any]]) -> Array:
    """Apply `change(values, their rows)` now, or on each read if `array` is on disk."""
    if not isinstance(array, Rows):
        return change(array, np.arange(len(array)))
    nothing = change(np.empty((0, *array.shape[1:]), array.dtype), np.arange(0))
    shape = len(array), *nothing.shape[1:]
    return Rows(lambda rows: change(array.fetch(rows), rows), shape, nothing.dtype, array.row_bytes)


class MappedFile:
    """Holds a file open, so that its rows outlast its replacement or removal."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("rb")
        weakref.finalize(self, self._file.close)

    def rows(self, record: np.dtype[Any], field: str, count: int, offset: int = 0) -> Rows:
        """One field of the `count` records that start at byte `offset`."""

        def fetch(rows: Indices) -> NDArray[Any]:
            if not len(rows):
                return np.empty(0, record)[field]
            # Mapped afresh for each read, so that the pages it touched do not pile up in memory.
            memory = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
            values: NDArray[Any] = np.frombuffer(memory, record, count, offset)[field][rows]
            return values

        return Rows(fetch, (count, *record[field].shape), record[field].base, record.itemsize)
