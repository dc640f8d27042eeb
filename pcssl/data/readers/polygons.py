"""From a file's faces to triangles that cover the same surface."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcssl.data.readers.shape import Triangles, UnreadableError

# Clipping ears takes time quadratic in the corners, so larger faces are cut as if convex.
_MOST_CLIPPED = 2000


def triangulate(xyz: NDArray[np.float64], sizes: NDArray[Any], corners: NDArray[Any]) -> Triangles:
    """Cut faces, given as their (F,) `sizes` and all their `corners` in a row, into triangles."""
    sizes, corners = sizes.astype(np.int64), checked_corners(corners, len(xyz))
    if (sizes == 3).all():
        return corners.reshape(-1, 3)
    starts = np.cumsum(sizes) - sizes
    parts = [np.empty((0, 3), dtype=np.int64)]
    for size in np.unique(sizes[sizes >= 3]):
        faces = corners[starts[sizes == size, None] + np.arange(size)]
        fans = np.stack(np.broadcast_arrays(faces[:, :1], faces[:, 1:-1], faces[:, 2:]), axis=2)
        a, b, c = (xyz[fans[..., corner]] for corner in range(3))
        normals = np.cross(b - a, c - a)
        facing = normals.sum(axis=1)
        # The fan of a concave face may fold over, and cover what lies outside the face.
        folded = (np.einsum("fti,fi->ft", normals, facing) < 0).any(axis=1)
        for face in np.flatnonzero(folded & (size <= _MOST_CLIPPED)):
            fans[face] = faces[face][_clip_ears(xyz[faces[face]], facing[face])]
        parts.append(fans.reshape(-1, 3))
    return np.concatenate(parts)


def checked_corners(corners: NDArray[Any], vertices: int) -> NDArray[np.int64]:
    valid = (corners >= 0) & (corners < vertices)
    if corners.dtype.kind == "f":
        valid &= corners == np.floor(corners)
    if not valid.all():
        raise UnreadableError(
            f"has a face with vertex {corners[~valid][0]:g} (counting from 0), but only "
            f"{vertices:,} vertices. Export it again."
        )
    return corners.astype(np.int64, copy=False)


def unstrip(strips: NDArray[Any], vertices: int) -> Triangles:
    """The triangles of strips that are given in a row, with -1 between them."""
    places = np.arange(len(strips))
    along = places - np.maximum.accumulate(np.where(strips < 0, places + 1, 0))
    last = places[along >= 2]
    turned = along[last] % 2
    corners = np.stack([last - 2 + turned, last - 1 - turned, last], axis=1)
    return checked_corners(strips[corners], vertices)


def _clip_ears(outline: NDArray[np.float64], normal: NDArray[np.float64]) -> Triangles:
    """Triangles of one concave face, as places in its outline."""
    axis = int(np.abs(normal).argmax())
    centred = outline - outline[0]
    flat = centred[:, (axis + 1) % 3] + 1j * np.sign(normal[axis]) * centred[:, (axis + 2) % 3]
    left, ears, place, misses = list(range(len(flat))), [], 0, 0
    while len(left) > 2:
        place %= len(left)
        ear = left[place - 1], left[place], left[(place + 1) % len(left)]
        # A face that crosses itself has no ear; after a whole round, take any corner.
        if misses > len(left) or _is_ear(flat[list(ear)], flat[left]):
            ears.append(ear)
            del left[place]
            misses = misses if misses > len(left) + 1 else 0
        else:
            misses += 1
        place += 1
    return np.array(ears, dtype=np.int64)


def _is_ear(corners: NDArray[np.complex128], points: NDArray[np.complex128]) -> bool:
    sides = corners[[1, 2, 0]] - corners
    if (sides[0].conjugate() * sides[1]).imag < 0:
        return False
    offsets = points[:, None] - corners
    covered = ((sides.conjugate() * offsets).imag >= 0).all(axis=1)
    return not (covered & (offsets != 0).all(axis=1)).any()
