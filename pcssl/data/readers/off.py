"""OFF meshes, with the headers that ModelNet and Geomview write."""

import re
from dataclasses import replace
from pathlib import Path

from pcssl.data.readers.lines import DECODING, counted_lists, numbers, quoted, surplus
from pcssl.data.readers.polygons import triangulate
from pcssl.data.readers.shape import Shape, UnreadableError, cut_short, from_columns

# The keyword is optional, and may run straight into the counts.
_HEADER = re.compile(
    r"\s*(?:(?:ST)?(?P<prefix>[CN]{0,2})OFF\s*)?(?P<vertices>\d+)[ \t]+(?P<faces>\d+)"
    r"(?:[ \t]+\d+)?[ \t]*(?:\n|$)",
    re.IGNORECASE,
)


def read_off(path: Path) -> Shape:
    text = path.read_text(**DECODING)
    if "#" in text:
        text = re.sub("#.*", "", text)
    header = _HEADER.match(text)
    if header is None:
        raise UnreadableError(
            f"starts with {quoted(text[:200])}, not with OFF and its counts. "
            "Export it again as a text OFF of three dimensions."
        )
    vertices, faces = int(header["vertices"]), int(header["faces"])
    lines = list(filter(str.strip, text[header.end() :].split("\n")))
    if len(lines) < vertices + faces:
        raise cut_short(vertices + faces, "vertices and faces", len(lines))
    prefix = (header["prefix"] or "").upper()
    names = ["x", "y", "z"] + ["nx", "ny", "nz"] * ("N" in prefix)
    names += ["red", "green", "blue"] * ("C" in prefix)
    table = numbers(lines[:vertices] if faces else lines, "vertex")
    shape = from_columns(dict(zip(names, table.T, strict=False)))
    if not faces:
        return replace(shape, warnings=surplus(len(table), vertices))
    sizes, corners = counted_lists(lines[vertices:], "face")
    if len(sizes) > faces and sizes.min() < 3:
        raise UnreadableError(
            f"has {len(lines):,} vertices and faces, but its header says {vertices:,} and "
            f"{faces:,}. Correct the header, or export the file again."
        )
    triangles = triangulate(shape.xyz, sizes, corners)
    return replace(shape, triangles=triangles, warnings=surplus(len(sizes), faces, "faces"))
