"""NPY, NPZ and HDF5 files, each with one shape or a stack of clouds. Nothing is unpickled."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import ceil, prod
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import h5py
import numpy as np
from numpy.typing import NDArray

from pcssl.data.readers.polygons import triangulate
from pcssl.data.readers.shape import (
    Shape,
    UnreadableError,
    cut_short,
    from_columns,
    from_table,
    require_within_limit,
)

PACKED_KEY = "pcssl"
_POINT_NAMES = ("points", "xyz", "data", "pos", "vertices", "verts", "coord", "coords", "pc")
_TRIPLES = {
    **dict.fromkeys(("normal", "normals"), ("nx", "ny", "nz")),
    **dict.fromkeys(("color", "colors", "colour", "colours", "rgb"), ("red", "green", "blue")),
}
_MOST_COLUMNS = 64

Arrays = Mapping[str, NDArray[Any]]


def read_npy(path: Path) -> Iterator[Shape]:
    with path.open("rb") as file:
        _check_npy(file, path.stat().st_size)
    return _shapes({"points": np.load(path, mmap_mode="r", allow_pickle=False)})


def read_npz(path: Path) -> Iterator[Shape]:
    arrays, refusal = {}, None
    with ZipFile(path) as archive:
        require_within_limit(sum(member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            with archive.open(member) as file:
                try:
                    _check_npy(file, member.file_size)
                except _PickledError as error:
                    refusal = error
                    continue
                file.seek(0)
                arrays[member.filename.removesuffix(".npy")] = np.lib.format.read_array(file)
    if refusal and not any(array.ndim > 1 for array in arrays.values()):
        raise refusal
    if arrays.keys() == {"embeddings", "names"}:
        raise UnreadableError("holds embeddings, not shapes. Move it out of the data.")
    return _shapes(arrays)


class _PickledError(UnreadableError):
    pass


def _check_npy(file: Any, size: int) -> None:
    major, _ = np.lib.format.read_magic(file)
    npy = np.lib.format
    shape, _, dtype = (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise _PickledError(
            "holds pickled Python objects, which pcssl never loads. Save plain arrays of numbers."
        )
    if prod(shape) * dtype.itemsize > size - file.tell():
        raise cut_short(prod(shape), "values")


def read_hdf5(path: Path) -> Iterator[Shape]:
    with h5py.File(path, "r") as file:
        if PACKED_KEY in file.attrs:
            raise UnreadableError("is a packed data set, not a shape. Pass it alone as the data.")
        found: dict[str, Any] = {}
        file.visititems(found.__setitem__)
        found = {
            name: each
            for name, each in found.items()
            if isinstance(each, h5py.Dataset) and each.shape
        }
        require_within_limit(sum(each.nbytes for each in found.values()))
        for each in found.values():
            require_stored(each)
        return _shapes({name: each[()] for name, each in found.items()})


def require_stored(array: Any) -> None:
    """Refuse an HDF5 array that was never written in full; it would read as zeros."""
    if array.chunks:
        expected = prod(
            ceil(size / chunk) for size, chunk in zip(array.shape, array.chunks, strict=True)
        )
        whole = array.id.get_num_chunks() >= expected
    else:
        whole = array.id.get_storage_size() >= array.nbytes and not array.external
    if not whole:
        raise cut_short(array.size, f"values in '{array.name.lstrip('/')}'")


def _shapes(named: Arrays) -> Iterator[Shape]:
    arrays = {name.lower(): array for name, array in named.items()}
    tails = {name.rpartition("/")[2]: array for name, array in arrays.items()}
    arrays = tails if len(tails) == len(arrays) else arrays
    for array in arrays.values():
        if array.dtype.names and {"x", "y", "z"} <= set(map(str.lower, array.dtype.names)):
            arrays = {name.lower(): array[name].ravel() for name in array.dtype.names}
            break
    arrays = {name: array for name, array in arrays.items() if array.dtype.kind in "fiub"}
    if {"x", "y", "z"} <= arrays.keys():
        size = arrays["x"].size
        yield from_columns({name: a.ravel() for name, a in arrays.items() if a.size == size})
        return
    points = _upright(arrays.pop(_points_name(arrays, named)))
    if points.ndim == 2:
        yield _shape(points, arrays)
        return
    labels = arrays.get("label", arrays.get("labels", np.empty(0)))
    by_cloud = labels.size == len(points) and (labels % 1 == 0).all()
    others = {name: a for name, a in arrays.items() if a.shape[:2] == points.shape[:2]}
    for row, cloud in enumerate(points):
        shape = _shape(cloud, {name: array[row] for name, array in others.items()})
        yield replace(shape, label=max(-1, int(labels.flat[row]))) if by_cloud else shape


def _points_name(arrays: Arrays, named: Arrays) -> str:
    fitting = [name for name, array in arrays.items() if array.ndim in (2, 3)]
    known = [name for name in _POINT_NAMES if name in fitting]
    fitting = [name for name in fitting if name not in (*_TRIPLES, "faces", "label", "labels")]
    if not known and len(fitting) != 1:
        held = ", ".join(f"'{name}' {array.dtype} {array.shape}" for name, array in named.items())
        raise UnreadableError(
            f"holds {held[:200] or 'no arrays'}, and no one array of points. "
            "Save them under the name 'points', with shape (N, 3) or (clouds, N, 3)."
        )
    return (known or fitting)[0]


def _upright(points: NDArray[Any]) -> NDArray[Any]:
    """With the points down the rows, also if they were saved as (3, N)."""
    rows, columns = points.shape[-2:]
    if rows == 3 and columns > 9:
        return points.swapaxes(-1, -2)
    if not 3 <= columns <= _MOST_COLUMNS:
        raise UnreadableError(
            f"holds an array of shape {points.shape}. Points need shape (N, 3), or up to "
            f"{_MOST_COLUMNS} columns of which x, y and z come first."
        )
    return points


def _shape(points: NDArray[Any], others: Arrays) -> Shape:
    shape = from_table(np.asarray(points))
    columns, triangles = dict(shape.columns), None
    for name, array in others.items():
        if name in ("faces", "triangles") and array.ndim == 2:
            triangles = triangulate(shape.xyz, np.full(len(array), array.shape[1]), array.ravel())
        elif array.shape in ((len(points),), (len(points), 1)):
            columns[name] = array.ravel()
        elif name in _TRIPLES and array.ndim == 2 and len(array) == len(points):
            columns |= zip(_TRIPLES[name], array.T, strict=False)
    return Shape(shape.xyz, columns, triangles)
