"""PLY clouds and meshes, as text or binary.

trimesh refuses binary files that mix triangles and quads, and takes a cut text file for whole.
"""

import re
import struct
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcssl.data.readers.lines import DECODING, counted_lists, numbers, quoted, surplus
from pcssl.data.readers.polygons import triangulate, unstrip
from pcssl.data.readers.shape import Shape, UnreadableError, cut_short, from_columns

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
# The other names, such as uint8 and double, mean the same to NumPy.
_TYPES = {"char": "i1", "uchar": "u1", "int": "i4", "uint": "u4", "float": "f4"}
_CORNERS = ("vertex_indices", "vertex_index")
# An element's values by property. The sizes of a list are under its name and this suffix.
Values = dict[str, NDArray[Any]]
_SIZES = " sizes"


class _Property(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    size_dtype: np.dtype[Any] | None = None


@dataclass
class _Element:
    name: str
    count: int
    properties: list[_Property] = field(default_factory=list)


def read_ply(path: Path) -> Shape:
    content = path.read_bytes()
    end = re.search(rb"[\r\n][ \t]*end_header[ \t]*(\r\n|\n|\r|$)", content)
    header = content[: end.start()].decode(**DECODING).strip().splitlines() if end else []
    if end is None or not header or header[0].strip().lower() != "ply":
        raise UnreadableError("has no PLY header, from 'ply' to 'end_header'. Export it again.")
    is_text, elements = _parse_header(header[1:])
    body = memoryview(content)[end.end() :]
    values = _text_body(body, elements) if is_text else _binary_body(body, elements)

    vertex = values.get("vertex", dict.fromkeys("xyz", np.empty(0)))
    shape = from_columns(
        {
            name: each
            for name, each in vertex.items()
            if name + _SIZES not in vertex and not name.endswith(_SIZES)
        }
    )
    claimed = sum(element.count for element in elements if element.name == "vertex")
    shape = replace(shape, warnings=surplus(len(shape.xyz), claimed))
    for name in _CORNERS:
        if name in (faces := values.get("face", {})):
            triangles = triangulate(shape.xyz, faces[name + _SIZES], faces[name])
            return replace(shape, triangles=triangles)
        if name in (strips := values.get("tristrips", {})):
            joined = np.insert(
                strips[name].astype(np.int64), np.cumsum(strips[name + _SIZES], dtype=np.int64), -1
            )
            return replace(shape, triangles=unstrip(joined, len(shape.xyz)))
    return shape


def _parse_header(lines: list[str]) -> tuple[bool, list[_Element]]:
    order = "="
    elements: list[_Element] = []

    def dtype(name: str) -> np.dtype[Any]:
        return np.dtype(_TYPES.get(name, name)).newbyteorder(order)  # type: ignore[arg-type]

    for line in lines:
        try:
            match line.lower().split():
                case ["format", encoding, *_]:
                    order = _BYTE_ORDERS[encoding]
                case ["element", name, count] if count.isdigit():
                    elements.append(_Element(name, int(count)))
                case ["property", "list", size, item, name]:
                    elements[-1].properties.append(_Property(name, dtype(item), dtype(size)))
                case ["property", item, *words] if words:
                    elements[-1].properties.append(_Property("_".join(words), dtype(item)))
                case ["element" | "property", *_]:
                    raise KeyError(line)
        except (KeyError, IndexError, TypeError) as error:
            raise UnreadableError(
                f"has the header line {quoted(line)}, which is not PLY. Export it again."
            ) from error
    return order == "=", [each for each in elements if each.count and each.properties]


def _text_body(body: memoryview, elements: list[_Element]) -> dict[str, Values]:
    lines = list(filter(str.strip, str(body, **DECODING).splitlines()))
    claimed = sum(element.count for element in elements)
    if len(lines) < claimed:
        raise cut_short(claimed, "rows", len(lines))
    if len(lines) > claimed and len(elements) != 1:
        raise UnreadableError(
            f"has {len(lines):,} rows, but its header says {claimed:,}. Export it again."
        )
    values, start = {}, 0
    for element in elements:
        rows = lines[start : start + element.count] if len(elements) > 1 else lines
        start += element.count
        names = [each.name for each in element.properties]
        plain = next(
            (n for n, p in enumerate(element.properties) if p.size_dtype is not None), len(names)
        )
        if element.name == "vertex":
            table = numbers(rows, "vertex", plain if plain < len(names) else None)
            if table.shape[1] < plain:
                raise cut_short(plain, "values for each vertex", table.shape[1])
            values["vertex"] = dict(zip(names, table.T, strict=False))
        elif corners := next((name for name in names if name in _CORNERS), None):
            if names.index(corners) != plain:
                raise UnreadableError("has a list before a face's corners. Export it as binary.")
            sizes, entries = counted_lists(rows, element.name, skip=plain)
            values[element.name] = {corners: entries, corners + _SIZES: sizes}
    return values


def _binary_body(body: memoryview, elements: list[_Element]) -> dict[str, Values]:
    values = {}
    for element in elements:
        least = sum(
            (p.dtype if p.size_dtype is None else p.size_dtype).itemsize for p in element.properties
        )
        if element.count * least > len(body):
            raise cut_short(element.count, f"of '{element.name}'")
        try:
            values[element.name], used = _even_rows(body, element) or _uneven_rows(body, element)
        except struct.error as error:
            raise cut_short(element.count, f"of '{element.name}'") from error
        body = body[used:]
    if bytes(body).strip(b"\0 \r\n"):
        raise UnreadableError(
            f"has {len(body):,} bytes more than its header describes. Export it again."
        )
    return values


def _even_rows(body: memoryview, element: _Element) -> tuple[Values, int] | None:
    """All rows at once, if each list is always as long as in the first row."""
    first, row_bytes = _uneven_rows(body, replace(element, count=1))
    if element.count * row_bytes > len(body):
        return None
    layout: list[Any] = []
    for name, dtype, size_dtype in element.properties:
        if size_dtype is not None:
            layout.append((name + _SIZES, size_dtype))
        layout.append((name, dtype, (len(first[name]),)))
    rows = np.frombuffer(body, np.dtype(layout), element.count)
    if any((rows[name] != first[name]).any() for name in first if name.endswith(_SIZES)):
        return None
    return {name: rows[name].reshape(-1) for name in first}, rows.nbytes


def _uneven_rows(body: memoryview, element: _Element) -> tuple[Values, int]:
    pieces = [bytearray() for _ in element.properties]
    sizes: list[list[int]] = [[] for _ in element.properties]
    plan = [
        (p.dtype.itemsize, None if p.size_dtype is None else _unpacker(p.size_dtype), piece, counts)
        for p, piece, counts in zip(element.properties, pieces, sizes, strict=True)
    ]
    offset, end = 0, len(body)
    for _ in range(element.count):
        for item_bytes, size_format, piece, counts in plan:
            size = 1
            if size_format:
                counts.append(size := size_format.unpack_from(body, offset)[0])
                offset += size_format.size
            start, offset = offset, offset + size * item_bytes
            if not start <= offset <= end:
                raise struct.error
            piece += body[start:offset]
    values: Values = {}
    for each, piece, counts in zip(element.properties, pieces, sizes, strict=True):
        values[each.name] = np.frombuffer(piece, each.dtype)
        if each.size_dtype is not None:
            values[each.name + _SIZES] = np.array(counts)
    return values, offset


def _unpacker(dtype: np.dtype[Any]) -> struct.Struct:
    code = {1: "b", 2: "h", 4: "i", 8: "q"}[dtype.itemsize]
    order = ">" if dtype.str[0] == ">" else "<"
    return struct.Struct(order + (code.upper() if dtype.kind == "u" else code))
