"""Reading and checking HDF5 shards, the files that hold a benchmark's clouds."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from pcssl.data.catalog import Catalog, Loaded, texts
from pcssl.data.clouds import UNLABELLED, Clouds, Indices
from pcssl.data.layouts.lists import RESTORE
from pcssl.data.readers.arrays import require_stored
from pcssl.data.readers.shape import UnreadableError, require_within_limit
from pcssl.errors import PcsslError


@dataclass(frozen=True)
class ShardForm:
    """What a layout's shards hold.

    Attributes:
        class_count: bounds the labels, unless it is 0.
        point_fields: the names of the point fields, by the arrays that may hold them.
        channels: the width of the array "data".
    """

    class_count: int = 0
    point_fields: Mapping[str, str] = field(default_factory=dict)
    channels: int = 3


@dataclass(frozen=True)
class _Shard:
    path: Path
    clouds: int
    points: int
    arrays: tuple[str, ...]
    labels: Indices

    def __str__(self) -> str:
        return f"clouds of {self.points} points (arrays: {', '.join(self.arrays)})"


def shard_catalog(paths: Mapping[str, Sequence[Path]], form: ShardForm) -> Catalog:
    """A row for each cloud of each split's shards, in order. Only shapes and labels are read."""
    shards = [_inspect(path, form) for split in paths.values() for path in split]
    for shard in shards:
        if str(shard) != str(shards[0]):
            raise PcsslError(
                f"{shard.path} holds {shard}, but {shards[0].path.name} holds {shards[0]}. "
                "Use shards of one data set only."
            )
    sizes = [shard.clouds for shard in shards]
    splits = np.repeat(texts([split for split, each in paths.items() for _ in each]), sizes)
    names = [f"{shard.path.name}#{row}" for shard in shards for row in range(shard.clouds)]
    labels = np.concatenate([shard.labels for shard in shards])
    return Catalog(
        texts(names),
        splits,
        labels,
        texts([""] * len(names)),
        lambda rows: Loaded(_load(shards, form, rows), rows),
    )


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with h5py.File(path, "r") as file:
            yield file
    except UnreadableError as error:
        raise PcsslError(f"{path} {error}") from error
    except (OSError, KeyError, RuntimeError, ValueError, AttributeError) as error:
        raise PcsslError(f"{path} is damaged or is not an HDF5 file: {error}. {RESTORE}") from error


def _inspect(path: Path, form: ShardForm) -> _Shard:
    with _opened(path) as file:
        wanted = f"of shape (clouds, points, {form.channels})"
        if "data" not in file:
            raise PcsslError(f"{path} has no array 'data' {wanted}. {RESTORE}")
        data = file["data"]
        if data.dtype.kind not in "fiu" or data.shape[2:] != (form.channels,) or data.size == 0:
            raise PcsslError(
                f"'data' in {path} is {data.dtype} of shape {data.shape}. "
                f"It must hold numbers, {wanted}."
            )
        arrays = tuple(dict.fromkeys(k for k in ("data", "label", *form.point_fields) if k in file))
        for key in arrays:
            require_within_limit(file[key].nbytes)
            require_stored(file[key])
            shape = data.shape[:2] + (3,) * (key == "normal")
            if key in form.point_fields and file[key].shape != shape:
                raise PcsslError(
                    f"'{key}' in {path} has shape {file[key].shape}, not {shape}. {RESTORE}"
                )
        labels = np.full(len(data), UNLABELLED)
        if "label" in file and "label" not in form.point_fields:
            labels = _checked_labels(path, file["label"][()], len(data), form.class_count)
        return _Shard(path, len(data), data.shape[1], arrays, labels)


def _load(shards: Sequence[_Shard], form: ShardForm, rows: Indices) -> Clouds:
    joined: dict[str, NDArray[Any]] = {}
    start = 0
    for shard in shards:
        first, last = np.searchsorted(rows, [start, start + shard.clouds])
        if last > first:
            with _opened(shard.path) as file:
                arrays = {
                    key: file[key][()]
                    for key in shard.arrays
                    if key in ("data", *form.point_fields)
                }
            for key in arrays.keys() & {"data", "normal"}:
                arrays[key] = _finite(shard.path, arrays[key])
            for key, values in arrays.items():
                if key not in joined:
                    joined[key] = np.empty((len(rows), *values.shape[1:]), values.dtype)
                joined[key][first:last] = values[rows[first:last] - start]
        start += shard.clouds
    return Clouds(joined.pop("data"), None, {form.point_fields[k]: v for k, v in joined.items()})


def _finite(path: Path, stored: NDArray[Any]) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        values = stored.astype(np.float32, copy=False)
    broken = np.flatnonzero(~np.isfinite(values).all(axis=(1, 2)))
    if len(broken):
        raise PcsslError(
            f"{path} has NaN or infinite coordinates in {len(broken)} of its {len(values)} clouds, "
            f"first in cloud {broken[0]} (counting from 0). Remove or repair those clouds."
        )
    return values


def _checked_labels(path: Path, stored: NDArray[Any], count: int, class_count: int) -> Indices:
    if stored.dtype.kind not in "fiu" or stored.shape not in ((count,), (count, 1)):
        raise PcsslError(
            f"'label' in {path} is {stored.dtype} of shape {stored.shape}. "
            f"It must hold one class number for each of the {count} clouds."
        )
    labels = stored.reshape(count)
    valid = (labels >= 0) & (labels < (class_count or np.inf)) & (labels == np.floor(labels))
    if not valid.all():
        bound = f" to {class_count - 1}, one for each line of the class list" if class_count else ""
        raise PcsslError(
            f"{path} has the label {labels[~valid][0]}, but labels must be whole numbers "
            f"from 0{bound}. Correct the labels or the class list."
        )
    return labels.astype(np.int64)
