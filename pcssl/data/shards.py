"""Reading and checking HDF5 shards, the files that hold a benchmark's clouds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from pcssl.data.dataset import Clouds, Indices
from pcssl.errors import PcsslError

RESTORE = "Restore the file, or download the data set again."

_POINT_FIELDS = {"pid": "part"}
_ARRAYS = ("data", "label", *_POINT_FIELDS)

Arrays = dict[str, NDArray[Any]]


def read_shards(paths: Sequence[Path], class_count: int) -> Clouds:
    """Join shards in order. `class_count` bounds the labels, unless it is 0."""
    shards = [_read_shard(path, class_count) for path in paths]
    for path, shard in zip(paths, shards, strict=True):
        if _describe(shard) != _describe(shards[0]):
            raise PcsslError(
                f"{path} holds {_describe(shard)}, but {paths[0].name} holds "
                f"{_describe(shards[0])}. Use shards of one data set only."
            )
    joined = {key: np.concatenate([shard[key] for shard in shards]) for key in shards[0]}
    fields = {name: joined[key] for key, name in _POINT_FIELDS.items() if key in joined}
    return Clouds(joined["data"], joined.get("label"), fields)


def _describe(shard: Arrays) -> str:
    return f"clouds of {shard['data'].shape[1]} points (arrays: {', '.join(shard)})"


def _read_shard(path: Path, class_count: int) -> Arrays:
    try:
        with h5py.File(path, "r") as file:
            arrays = {key: np.asarray(file[key]) for key in _ARRAYS if key in file}
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        raise PcsslError(f"{path} is damaged or is not an HDF5 file: {error}. {RESTORE}") from error
    if "data" not in arrays:
        raise PcsslError(f"{path} has no array 'data' of shape (clouds, points, 3). {RESTORE}")
    xyz = arrays["data"] = _checked_xyz(path, arrays["data"])
    if "label" in arrays:
        arrays["label"] = _checked_labels(path, arrays["label"], len(xyz), class_count)
    for key in _POINT_FIELDS:
        if key in arrays and arrays[key].shape != xyz.shape[:2]:
            raise PcsslError(
                f"'{key}' in {path} has shape {arrays[key].shape}, not {xyz.shape[:2]}. {RESTORE}"
            )
    return arrays


def _checked_xyz(path: Path, stored: NDArray[Any]) -> NDArray[np.float32]:
    if stored.dtype.kind not in "fiu" or stored.shape[2:] != (3,) or stored.size == 0:
        raise PcsslError(
            f"'data' in {path} is {stored.dtype} of shape {stored.shape}. "
            "It must hold numbers, of shape (clouds, points, 3)."
        )
    with np.errstate(over="ignore"):
        xyz = stored.astype(np.float32, copy=False)
    broken = np.flatnonzero(~np.isfinite(xyz).all(axis=(1, 2)))
    if len(broken):
        raise PcsslError(
            f"{path} has NaN or infinite coordinates in {len(broken)} of its {len(xyz)} clouds, "
            f"first in cloud {broken[0]} (counting from 0). Remove or repair those clouds."
        )
    return xyz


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
