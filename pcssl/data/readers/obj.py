"""The vertices and faces of an OBJ file.

trimesh splits vertices by texture and material, and drops those that no face uses.
"""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from pcssl.data.readers.lines import DECODING, numbers
from pcssl.data.readers.polygons import triangulate
from pcssl.data.readers.shape import Shape, UnreadableError, from_columns


def read_obj(path: Path) -> Shape:
    text = "\n" + path.read_text(**DECODING).replace("\\\n", " ")
    vertices, faces = _statements("v", text), _statements("f", text)
    # A fourth value is a weight; three more are a colour, which some vertices may lack.
    coloured = all(len(vertex.split()) >= 6 for vertex in vertices)
    names = ["x", "y", "z"] + ["red", "green", "blue"] * coloured
    columns = dict(zip(names, numbers(vertices, "vertex", len(names)).T, strict=True))
    if not faces:
        if len(normals := _statements("vn", text)) == len(vertices):
            columns |= zip(("nx", "ny", "nz"), numbers(normals, "normal", 3).T, strict=True)
        return from_columns(columns)

    sizes = np.array([len(face.split()) for face in faces])
    try:
        corners = np.array(re.sub(r"/\S*", "", " ".join(faces)).split(), dtype=np.int64)
    except ValueError as error:
        raise UnreadableError(f"has a damaged face ({error}). Export it again.") from error
    if (corners < 0).any():
        # These count back from the last vertex before their face.
        is_vertex = np.array(re.findall(r"\n[ \t]*([vf])[ \t]", text)) == "v"
        before = np.repeat(np.cumsum(is_vertex)[~is_vertex], sizes)
        corners = np.where(corners < 0, before + corners + 1, corners)
    shape = from_columns(columns)
    return replace(shape, triangles=triangulate(shape.xyz, sizes, corners - 1))


def _statements(keyword: str, text: str) -> list[str]:
    return re.findall(rf"\n[ \t]*{keyword}[ \t]([^\n#]*)", text)
