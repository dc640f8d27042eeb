"""Packing any data set into one file."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcssl.data.clouds import Clouds, Indices, Skipped
from pcssl.data.drawing import farthest_order
from pcssl.data.options import STORED_POINTS, DataOptions
from pcssl.data.packed import Header, write_packed
from pcssl.data.rows import Array, pieces, transform
from pcssl.data.sources import open_data
from pcssl.errors import PcsslError
from pcssl.files import check_free, replacing


@dataclass(frozen=True)
class PackResult:
    path: Path
    splits: dict[str, int]
    points: int
    skipped: tuple[Skipped, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "file": str(self.path),
            "clouds": sum(self.splits.values()),
            "splits": self.splits,
            "points": self.points,
            "skipped": [each._asdict() for each in self.skipped],
        }


def pack(
    data: str | Path,
    out: str | Path,
    options: DataOptions | None = None,
    *,
    points: int | None = None,
    force: bool = False,
    progress: bool = True,
) -> PackResult:
    """Write every split of `data` to the HDF5 file `out`, which is then data itself.

    Args:
        points: kept of each cloud, if any has as many. By default 2,048 of a file, and all of a
            cloud that is already sampled.
        force: replace `out` if it exists.
    """
    options, path = options or DataOptions(), Path(out).expanduser()
    if path.suffix.lower() not in (".h5", ".hdf5"):
        raise PcsslError(f"A packed file is HDF5, so {path} should end in .h5.")
    if (
        path.exists()
        and Path(data).expanduser().exists()
        and path.samefile(Path(data).expanduser())
    ):
        raise PcsslError(f"{path} is the data that is being packed. Pass --out another file.")
    check_free(path, force)
    data_set = open_data(
        data, options, points=points or STORED_POINTS, progress=progress, resampling=True
    )
    splits = {split: data_set.read_checked(split) for split in data_set.splits}
    stored = max(clouds.points for clouds in splits.values())
    kept = min(points or stored, stored)
    spread = data_set.source.sampled and options.sampling == "farthest"
    for split, clouds in splits.items():
        splits[split] = _farthest(clouds, kept) if spread else _resized(clouds, kept)
    header = Header(
        name=data_set.name,
        layout=data_set.source.layout.removeprefix("a packed file of "),
        benchmark=data_set.benchmark,
        class_names=data_set.class_names,
        point_class_names=data_set.point_class_names,
        up_is_known=data_set.up_is_known,
        **data_set.chosen.model_dump(include={"up", "scale", "features", "sampling"}),
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        write_packed(scratch, header, splits)
    counts = {split: len(clouds) for split, clouds in splits.items()}
    return PackResult(path, counts, kept, sum((each.skipped for each in splits.values()), ()))


def _resized(clouds: Clouds, points: int) -> Clouds:
    if clouds.points >= points:
        return clouds.first_points(points)
    counts = clouds.counts
    return _reordered(clouds, lambda rows: np.arange(points) % counts[rows, None])


def _farthest(clouds: Clouds, points: int) -> Clouds:
    threads = os.cpu_count() or 1
    parts = [farthest_order(clouds.xyz[piece], points, threads) for piece in pieces(clouds.xyz)]
    order = np.concatenate([part.astype(np.int32) for part in parts])
    return _resized(_reordered(clouds, lambda rows: order[rows]), points)


def _reordered(clouds: Clouds, order: Callable[[Indices], NDArray[Any]]) -> Clouds:
    def change(_: str, array: Array) -> Array:
        return transform(
            array, lambda values, rows: values[np.arange(len(rows))[:, None], order(rows)]
        )

    return clouds.with_arrays(change)
