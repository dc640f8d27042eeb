"""What a model may be given to work on: files, data sets and arrays."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pcssl.data.archives import is_archive
from pcssl.data.options import channel_count
from pcssl.data.packed import is_packed
from pcssl.data.readers.shape import Shape, from_table
from pcssl.data.sources import is_name
from pcssl.errors import PcsslError

Cloud = str | PathLike[str] | ArrayLike
Given = Cloud | Iterable[Cloud]

_CHANNEL_NAMES = {"normals": "nx ny nz", "color": "red green blue", "intensity": "intensity"}


class Item(NamedTuple):
    """One thing that was given. `kind` is "data" for a data set, "file" or "array"."""

    kind: str
    name: str
    array: Any = None


def items_of(given: Given) -> Iterator[Item]:
    many: Any = [given] if isinstance(given, str | PathLike) else given
    for number, each in enumerate(many):
        if not isinstance(each, str | PathLike):
            yield Item("array", f"Cloud {number}", each)
        elif is_name(each) or not fspath(each):
            yield Item("data", fspath(each))
        else:
            path = Path(each).expanduser()
            is_stack = path.suffix.lower() in (".h5", ".hdf5") and path.is_file()
            is_data = path.is_dir() or is_archive(path) or (is_stack and _may_be_packed(path))
            yield Item("data" if is_data else "file", str(path))


def is_several(given: Given) -> bool:
    return not isinstance(given, str | PathLike) and not (
        isinstance(given, Sized) and len(given) < 2
    )


def _may_be_packed(path: Path) -> bool:
    """A damaged file is left to the reader, which names it among the skipped."""
    try:
        return is_packed(path)
    except (PcsslError, OSError):
        return False


def shape_of_array(item: Item, features: Sequence[str], least: int) -> Shape:
    """A shape from `least` or more rows of xyz and then the channels of `features`."""
    cloud, channels = item.array, channel_count(tuple(features))
    table = np.asarray(cloud.detach().cpu().double() if hasattr(cloud, "detach") else cloud)
    # A model of xyz alone passes over further columns, such as `read_points` gives.
    if not features and table.ndim == 2 and table.shape[1] <= len(table):
        table = table[:, :3]
    if table.dtype.kind not in "fiu" or table.shape[1:] != (channels,):
        raise PcsslError(
            f"{item.name} is {table.dtype} of shape {table.shape}, not numbers of shape "
            f"(N, {channels}): {', '.join(('xyz', *features))}. Pass a (B, N, {channels}) "
            "array, or a list of clouds or paths; for one cloud, pass [cloud]."
        )
    if len(table) < least:
        raise PcsslError(
            f"{item.name} has {len(table)} points, and this encoder needs {least} or more. "
            "Sample it more densely."
        )
    if not np.isfinite(table).all():
        raise PcsslError(f"{item.name} has NaN or infinite coordinates. Remove those points.")
    shape = from_table(table.astype(np.float64))
    names = [name for feature in features for name in _CHANNEL_NAMES[feature].split()]
    return Shape(shape.xyz, dict(zip(names, shape.columns.values(), strict=False)))
