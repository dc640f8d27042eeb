"""Labelled points as a binary PLY file."""

import colorsys
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pcssl.data.clouds import UNLABELLED, Indices
from pcssl.data.readers.shape import Triangles
from pcssl.files import replacing

_PROPERTIES = {
    **dict.fromkeys("xyz", ("double", "<f8")),
    **dict.fromkeys(("red", "green", "blue"), ("uchar", "u1")),
    "label": ("int", "<i4"),
    "confidence": ("float", "<f4"),
}
_VERTEX = np.dtype([(name, code) for name, (_, code) in _PROPERTIES.items()])
_FACE = np.dtype([("count", "u1"), ("corners", "<i4", 3)])
# Hues this far apart stay distinct however many classes there are.
_GOLDEN_TURN = 0.381966


def write_labelled_ply(
    path: Path,
    xyz: NDArray[np.float64],
    labels: Indices,
    confidence: NDArray[np.float32],
    class_names: Sequence[str],
    triangles: Triangles | None = None,
) -> None:
    """`labels` are places in `class_names`. Classes that are all numbers are written as those."""
    numbered = all(name.isdecimal() and int(name) < 2**31 for name in class_names)
    values = [int(name) if numbered else place for place, name in enumerate(class_names)]
    colours = [colorsys.hsv_to_rgb(n * _GOLDEN_TURN % 1, 0.7, 240) for n in range(len(values))]
    vertices = np.empty(len(xyz), _VERTEX)
    vertices["x"], vertices["y"], vertices["z"] = xyz.T
    palette = np.array([*colours, (0, 0, 0)]).astype(np.uint8)
    vertices["red"], vertices["green"], vertices["blue"] = palette[labels].T
    vertices["label"], vertices["confidence"] = np.array([*values, UNLABELLED])[labels], confidence

    header = ["ply", "format binary_little_endian 1.0", "comment pcssl labels, format 1"]
    header += [
        f"comment label {v} {json.dumps(n)}" for v, n in zip(values, class_names, strict=True)
    ]
    header.append(f"element vertex {len(xyz)}")
    header += [f"property {kind} {name}" for name, (kind, _) in _PROPERTIES.items()]
    faces = np.empty(0 if triangles is None else len(triangles), _FACE)
    if triangles is not None:
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
        faces["count"], faces["corners"] = 3, triangles
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write("\n".join([*header, "end_header", ""]).encode())
        vertices.tofile(file)
        faces.tofile(file)
