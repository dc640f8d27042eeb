"""PCD through pypcd4, and LAS and LAZ through laspy."""

import re
import struct
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from pcssl.data.readers.lines import DECODING, numbers, surplus
from pcssl.data.readers.shape import (
    Shape,
    UnreadableError,
    cut_short,
    from_columns,
    require_within_limit,
)
from pcssl.extras import require_extra

_LZF_MOST_GROWTH = 100  # three bytes stand for 264 at most
_LAS_CHUNK = 1_000_000
_LAS_RECORD_HEADER = 54


def read_pcd(path: Path) -> Shape:
    pypcd4 = require_extra("pypcd4", "pcd", f"Reading {path}")
    content = path.read_bytes()
    end = re.search(rb"^DATA[ \t]+\w+[ \t]*\r?(\n|$)", content, re.MULTILINE)
    if end is None:
        raise UnreadableError("has no PCD header that ends in a DATA line. Export it again.")
    header = _pcd_header(pypcd4, content[: end.end()].decode(**DECODING))
    dtype, body = header.build_dtype(), content[end.end() :]
    if header.data.value == "ascii":
        # pypcd4 wants single spaces, and does not count the rows.
        table = numbers(list(filter(str.strip, body.decode(**DECODING).splitlines())), "point")
        if len(table) < header.points:
            raise cut_short(header.points, "points", len(table))
        if len(table) and table.shape[1] != len(dtype.names):
            raise UnreadableError(
                f"has {table.shape[1]} values in a row, but its header names {len(dtype.names)}."
            )
        columns = dict(zip(dtype.names, table.T, strict=False))
    else:
        held = len(body)
        if header.data.value != "binary" and header.points:
            packed, unpacked = struct.unpack_from("<II", body.ljust(8, b"\xff"))
            held = min(unpacked, _LZF_MOST_GROWTH * packed) if packed + 8 <= len(body) else 0
        if header.points * dtype.itemsize > held:
            raise cut_short(header.points, "points")
        rows = pypcd4.PointCloud.from_fileobj(
            BytesIO(header.compose_header().encode() + body)
        ).pc_data
        columns = {name: rows[name] for name in rows.dtype.names}
    # pypcd4 gives padding a random name that starts with #.
    columns = {name: values for name, values in columns.items() if not name.startswith("#")}
    for name in [name for name in columns if name.lower() in ("rgb", "rgba")]:
        colors = pypcd4.PointCloud.decode_rgb(_packed_color(columns.pop(name), dtype[name]))
        columns |= zip(("red", "green", "blue"), colors.T, strict=True)
    shape = from_columns(columns)
    return replace(shape, warnings=surplus(len(shape.xyz), header.points))


def _pcd_header(pypcd4: Any, text: str) -> Any:
    """Fill in what the format's older versions leave out."""
    lines = [line.strip() for line in text.splitlines() if not line.startswith("VERSION")]
    entries = {words[0]: words[1:] for words in map(str.split, lines) if words}
    for key in {"FIELDS", "SIZE", "TYPE", "POINTS"} - entries.keys():
        raise UnreadableError(f"has no {key} line in its header. Export it again.")
    defaults = ["COUNT" + " 1" * len(entries["FIELDS"]), f"WIDTH {entries['POINTS'][0]}"]
    return pypcd4.MetaData.parse_header(defaults + lines)


def _packed_color(values: Any, declared: Any) -> Any:
    # In text, PCL writes the four bytes as an integer, even where the header says float.
    as_integer = declared.kind != "f" or (values.itemsize == 8 and (values % 1 == 0).all())
    return values.astype(np.int64).astype(np.uint32) if as_integer else values.astype(np.float32)


def read_las(path: Path) -> Shape:
    laspy = require_extra("laspy", "las", f"Reading {path}")
    _check_las_header(path)
    # The parallel decompressor allocates whatever a damaged file asks for, and aborts.
    with laspy.open(path, read_evlrs=False, laz_backend=laspy.LazBackend.Lazrs) as reader:
        header = reader.header
        claimed, size = header.point_count, header.point_format.size
        held = (path.stat().st_size - header.offset_to_point_data) // size
        if header.are_points_compressed:
            require_extra("lazrs", "las", f"Reading {path}")
            _check_chunk_table(path, header.offset_to_point_data)
        elif held < claimed:
            raise cut_short(claimed, "points", max(held, 0))
        require_within_limit(claimed * size)
        names = [
            name for name in header.point_format.dimension_names if name not in ("X", "Y", "Z")
        ]
        xyz = np.empty((claimed, 3))
        columns: dict[str, Any] = {}
        done = 0
        for chunk in reader.chunk_iterator(_LAS_CHUNK):
            rows = slice(done, done := done + len(chunk))
            xyz[rows, 0], xyz[rows, 1], xyz[rows, 2] = chunk.x, chunk.y, chunk.z
            for name in names:
                if (values := np.asarray(chunk[name])).ndim == 1:
                    if name.lower() not in columns:
                        columns[name.lower()] = np.empty(claimed, values.dtype)
                    columns[name.lower()][rows] = values
    if done < claimed:
        raise cut_short(claimed, "points", done)
    return Shape(xyz, columns)


def _check_las_header(path: Path) -> None:
    """laspy builds as many descriptive records as the header claims."""
    with path.open("rb") as file:
        start = file.read(104)
    if start[:4] == b"LASF":
        records = int.from_bytes(start[100:], "little")
        if records * _LAS_RECORD_HEADER > path.stat().st_size:
            raise cut_short(records, "descriptive records")


def _check_chunk_table(path: Path, start: int) -> None:
    """lazrs ends the process if it cannot allocate the table that a LAZ file claims."""
    size = path.stat().st_size
    with path.open("rb") as file:
        for place in (start, size - 8):  # a streamed file has the table's offset at its end
            file.seek(place)
            if (offset := int.from_bytes(file.read(8), "little", signed=True)) != -1:
                break
        if offset + 8 > size:
            raise cut_short(offset + 8, "bytes", size)
        if offset > start:
            file.seek(offset + 4)
            if (chunks := int.from_bytes(file.read(4), "little")) > size:
                raise cut_short(chunks, "chunks")
