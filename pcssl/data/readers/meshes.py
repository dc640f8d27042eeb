"""STL and GLB, through trimesh."""

import json
import re
import struct
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from trimesh.exchange.stl import load_stl_ascii, load_stl_binary

from pcssl.data.readers.lines import DECODING
from pcssl.data.readers.polygons import checked_corners
from pcssl.data.readers.shape import Shape, UnreadableError, cut_short, require_within_limit

_STL_HEADER, _STL_FACE = 84, 50
_COMPRESSIONS = {"KHR_draco_mesh_compression", "EXT_meshopt_compression", "KHR_meshopt_compression"}


def read_stl(path: Path) -> Shape:
    """Three vertices a face, as the format stores them."""
    content = path.read_bytes()
    claimed = int.from_bytes(content[_STL_HEADER - 4 : _STL_HEADER], "little")
    size = _STL_HEADER + claimed * _STL_FACE
    # Binary files may start with "solid" too, but text would claim 150 million faces or more.
    if size <= len(content):
        if content[size:].strip(b"\0 \r\n"):
            raise UnreadableError(f"holds more than the {claimed:,} faces that its header claims.")
        solids = [load_stl_binary(BytesIO(content[:size]))] if claimed else []
    elif len(content) >= _STL_HEADER and b"\0" in content[:1000]:
        raise cut_short(claimed, "faces", (len(content) - _STL_HEADER) // _STL_FACE)
    else:
        solids = _text_solids(content.decode(**DECODING))
    xyz = np.concatenate([np.empty((0, 3)), *(solid["vertices"] for solid in solids)])
    return Shape(xyz, triangles=np.arange(len(xyz)).reshape(-1, 3))


def _text_solids(text: str) -> list[Any]:
    text = text.lower().replace("\r", "\n")
    if "endsolid" not in text[text.rfind("endfacet") + 1 :]:
        raise UnreadableError("is cut short, or is no STL file: it does not end in 'endsolid'.")
    # trimesh finds its keywords in the solids' names too, and logs a traceback for a bad normal.
    text = re.sub("normal.*", "", re.sub("solid.*", "solid", text))
    loaded = load_stl_ascii(BytesIO(text.encode()))
    solids = list(loaded["geometry"].values()) if "geometry" in loaded else [loaded]
    if sum(len(solid["vertices"]) for solid in solids) != 3 * text.count("endfacet"):
        raise UnreadableError("has a facet without three whole vertices. Export it again.")
    return solids


def read_glb(path: Path) -> Shape:
    """Every instance in the scene, where its node puts it."""
    content = path.read_bytes()
    _check_glb(content)
    scene = trimesh.load_scene(BytesIO(content), file_type="glb", process=False)
    instances = [
        scene.graph[node] for node in sorted(scene.graph.nodes_geometry, key=_placement(scene))
    ]
    require_within_limit(sum(scene.geometry[name].vertices.nbytes for _, name in instances))
    xyz, triangles, colors = [np.empty((0, 3))], [np.empty((0, 3), dtype=np.int64)], []
    start = 0
    for matrix, name in instances:
        part = scene.geometry[name]
        xyz.append(trimesh.transform_points(part.vertices, matrix))
        colors.append(_vertex_colors(part))
        if isinstance(part, trimesh.Trimesh):
            faces = checked_corners(np.asarray(part.faces), len(part.vertices)) + start
            triangles.append(faces[:, ::-1] if np.linalg.det(matrix) < 0 else faces)
        start += len(part.vertices)
    columns = {}
    if colors and all(each is not None for each in colors):
        columns = dict(zip(("red", "green", "blue"), np.concatenate(colors).T, strict=False))
    return Shape(np.concatenate(xyz), columns, np.concatenate(triangles))


def _placement(scene: Any) -> Any:
    """An order of nodes that is the same each time; trimesh makes up random names for some."""
    places = {name: place for place, name in enumerate(scene.geometry)}
    return lambda node: (places[scene.graph[node][1]], scene.graph[node][0].tobytes())


def _vertex_colors(part: Any) -> Any:
    visual = getattr(part, "visual", None)
    if visual is None or not visual.defined:
        return None
    if visual.kind == "texture":
        if (painted := visual.vertex_attributes.get("color")) is not None:
            return trimesh.visual.color.to_rgba(painted)
        visual = visual.to_color()
    colors = np.asarray(visual.vertex_colors)
    return np.broadcast_to(colors, (len(part.vertices), 4)) if colors.size else None


def _check_glb(content: bytes) -> None:
    if len(content) < 20 or content[:4] != b"glTF":
        raise UnreadableError("does not start as a GLB file does. Export it again.")
    size, description_size = struct.unpack_from("<II", content, 8)
    if size > len(content):
        raise cut_short(size, "bytes", len(content))
    description = json.loads(content[20 : 20 + description_size])
    for extension in _COMPRESSIONS.intersection(description.get("extensionsRequired", ())):
        raise UnreadableError(f"is compressed with {extension}. Export it without compression.")
    for accessor in description.get("accessors", ()):
        if accessor["count"] > size:
            raise cut_short(accessor["count"], "values")
