"""A data set as one HDF5 file. docs/formats.md describes it."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from pcssl.data.catalog import SPLITS, Catalog, Loaded, Source, splits_in, texts
from pcssl.data.clouds import FACTS, UNLABELLED, Clouds, Indices, Skipped
from pcssl.data.options import Features, Sampling, Scale, Up
from pcssl.data.readers.arrays import PACKED_KEY
from pcssl.data.rows import Array, MappedFile, Rows, pieces, transform
from pcssl.errors import PcsslError
from pcssl.schema import Table

FORMAT_VERSION = 1


class Header(Table):
    format_version: int = FORMAT_VERSION
    name: str
    layout: str
    benchmark: bool
    class_names: tuple[str, ...]
    point_class_names: tuple[str, ...]
    up: Up
    up_is_known: bool
    scale: Scale
    features: Features
    sampling: Sampling


def write_packed(path: Path, header: Header, splits: Mapping[str, Clouds]) -> None:
    """Write clouds that have the axes of their files, and equally many points."""
    parts = list(splits.values())
    total = sum(map(len, parts))
    with h5py.File(path, "w") as file:
        file.attrs[PACKED_KEY] = json.dumps(header.model_dump())
        skipped = {split: clouds.skipped for split, clouds in splits.items()}
        file["skipped"] = json.dumps(skipped)
        file["split"] = np.repeat(
            [SPLITS.index(split) for split in splits], list(map(len, parts))
        ).astype(np.uint8)
        file["label"] = np.concatenate(
            [np.full(len(c), UNLABELLED) if c.labels is None else c.labels for c in parts]
        )
        for key, column in (("name", "names"), ("group", "groups")):
            values = [
                text.encode(errors="backslashreplace") for c in parts for text in getattr(c, column)
            ]
            file.create_dataset(key, data=values, dtype=h5py.string_dtype())
        if parts[0].facts is not None:
            file["facts"] = np.concatenate([np.asarray(clouds.facts) for clouds in parts])
        start = 0
        for clouds in parts:
            arrays = {"xyz": clouds.xyz} | {
                f"fields/{n}": a for n, a in clouds.point_fields.items()
            }
            for key, array in arrays.items():
                # Neither chunked nor compressed, so that it can be memory-mapped.
                stored = file.require_dataset(key, (total, *array.shape[1:]), array.dtype)
                for piece in pieces(array):
                    values_here = array[piece]
                    stored[start + piece.start : start + piece.start + len(values_here)] = (
                        values_here
                    )
            start += len(clouds)


def is_packed(path: Path) -> bool:
    if not h5py.is_hdf5(path):
        return False
    try:
        with h5py.File(path, "r") as file:
            return PACKED_KEY in file.attrs
    except OSError as error:
        raise PcsslError(f"{path} is damaged: {error}. Copy or pack it again.") from error


def open_packed(path: Path) -> Source:
    try:
        with h5py.File(path, "r") as file:
            return _source(path, file)
    except (OSError, KeyError, IndexError, TypeError, ValueError, ValidationError) as error:
        raise _damaged(path, " ".join(str(error).split())[:200]) from error


def _damaged(path: Path, cause: str) -> PcsslError:
    return PcsslError(f"The packed file {path} is damaged ({cause}). Copy or pack it again.")


def _source(path: Path, file: Any) -> Source:
    fields = json.loads(file.attrs[PACKED_KEY])
    if fields["format_version"] != FORMAT_VERSION:
        raise PcsslError(
            f"{path} has packed format {fields['format_version']}, and this pcssl reads format "
            f"{FORMAT_VERSION}. Upgrade pcssl, or pack the data again."
        )
    header, mapped = Header.model_validate(fields), MappedFile(path)
    xyz = _mapped(path, mapped, file["xyz"])
    point_fields = {
        name: _mapped(path, mapped, each) for name, each in file.get("fields", {}).items()
    }
    per_cloud = [file[key] for key in ("name", "group", "label", "split", "facts") if key in file]
    if any(len(each) != len(xyz) for each in (*per_cloud, *point_fields.values())):
        raise ValueError("its arrays differ in length")
    facts = file["facts"][()].astype(FACTS) if "facts" in file else None
    everything = Clouds(xyz, point_fields=point_fields, facts=facts)
    splits = texts(SPLITS)[file["split"][()]]
    skipped = json.loads(file["skipped"][()])

    def load(rows: Indices) -> Loaded:
        left_out = (Skipped(*each) for split in splits_in(splits[rows]) for each in skipped[split])
        return Loaded(replace(everything.select(rows), skipped=tuple(left_out)), rows)

    catalog = Catalog(
        file["name"].asstr()[()], splits, file["label"][()], file["group"].asstr()[()], load
    )
    return Source(
        header.name,
        f"a packed file of {header.layout}",
        splits_in(splits),
        lambda _: catalog,
        header.class_names,
        header.point_class_names,
        up=header.up if header.up_is_known else None,
        likely_up=header.up,
        benchmark=header.benchmark,
        whole=False,
        sampled=True,
        defaults=header.model_dump(include={"scale", "features", "sampling"}),
    )


def _mapped(path: Path, file: MappedFile, array: Any) -> Array:
    offset = array.id.get_offset()
    if (
        offset is None
        or array.dtype.kind not in "fiu"
        or offset + array.nbytes > path.stat().st_size
    ):
        raise ValueError(f"'{array.name}' is cut short, or was compressed afterwards")
    record = np.dtype([("row", array.dtype, array.shape[1:])])
    rows: Rows = file.rows(record, "row", len(array), offset)

    def checked(values: NDArray[Any], _: Indices) -> NDArray[Any]:
        if not np.isfinite(values).all():
            raise _damaged(path, "it holds NaN or infinite values")
        return values

    return transform(rows, checked)
