"""Bringing a raw cloud into the frame that encoders are trained in."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Sphere = tuple[NDArray[np.float64], float]

# The rotations that take each axis to y, as the source and the sign of each new coordinate.
_TURNS = {"x": ([1, 0, 2], (-1, 1, 1)), "z": ([0, 2, 1], (1, 1, -1))}
_PIECE = 1 << 16


def enclosing_sphere(xyz: NDArray[np.float64]) -> Sphere:
    """The centroid of (N, 3) points, and the distance from it to the farthest."""
    centre, farthest = np.einsum("nd->d", xyz) / len(xyz), 0.0
    for start in range(0, len(xyz), _PIECE):
        x, y, z = (xyz[start : start + _PIECE, axis] - centre[axis] for axis in range(3))
        farthest = max(farthest, (x * x + y * y + z * z).max())
    return centre, float(np.sqrt(farthest))


def extent(xyz: NDArray[Any]) -> NDArray[np.float64]:
    """The sides of the bounding box of (N, 3) points."""
    parts = (xyz[start : start + _PIECE].T.copy() for start in range(0, len(xyz), _PIECE))
    corners = np.array([(part.min(axis=1), part.max(axis=1)) for part in parts])
    return np.asarray(np.ptp(corners, axis=(0, 1)))


def to_unit_sphere(xyz: NDArray[np.float64], sphere: Sphere | None = None) -> NDArray[np.float32]:
    """Move and scale (N, 3) points so that `sphere`, by default their own, is the unit sphere.

    Narrowing comes last, because survey coordinates lose their detail in float32.
    """
    centre, radius = sphere or enclosing_sphere(xyz)
    unit: NDArray[np.float32] = ((xyz - centre) / (radius or 1.0)).astype(np.float32)
    return unit


def turn_upright(vectors: NDArray[Any], up: str) -> NDArray[Any]:
    """Rotate (..., 3) points or normals so that the axis `up` becomes y. Nothing is rounded."""
    if up not in _TURNS:
        return vectors
    turned = np.empty(vectors.shape, vectors.dtype)
    for axis, (source, sign) in enumerate(zip(*_TURNS[up], strict=True)):
        np.multiply(vectors[..., source], sign, out=turned[..., axis])
    return turned


def principal_axes(xyz: NDArray[Any]) -> NDArray[np.float64]:
    """The rotation R that gives (N, 3) points their own frame: `xyz @ R` spreads most along x.

    The two most skewed axes point along their longer tails, and the third follows from them, so
    that no shape is mirrored.
    """
    centred = np.array(xyz.T, dtype=np.float64, order="C")
    centred -= centred.mean(axis=1, keepdims=True)
    spreads, axes = np.linalg.eigh(centred @ centred.T)
    along = axes.T @ centred
    # The floor keeps the rounding errors of a flat shape from counting as a tail.
    skews = (along * along * along).sum(axis=1) / (spreads + 1e-9 * spreads[2] + 1e-200) ** 1.5
    axes, skews = (axes * np.where(skews < 0, -1, 1))[:, ::-1], skews[::-1]
    axes[:, np.abs(skews).argmin()] *= np.sign(np.linalg.det(axes))
    return np.asarray(axes)


def digest(channels: Sequence[NDArray[Any]], triangles: NDArray[np.int64] | None = None) -> int:
    """A hash of (N,) coordinates and features, whatever the order of the points and faces."""
    starts = range(0, len(channels[0]), _PIECE)
    parts = (_hashes([each[start : start + _PIECE] for each in channels]) for start in starts)
    if triangles is None:
        return sum(int(part.sum()) for part in parts) % 2**64
    vertices = np.concatenate(list(parts))
    faces = vertices[triangles[:, 0]] + vertices[triangles[:, 1]] + vertices[triangles[:, 2]]
    _scramble(faces)
    return int(faces.sum())


def _hashes(channels: Sequence[NDArray[Any]]) -> NDArray[np.uint64]:
    hashes = np.zeros(len(channels[0]), dtype=np.uint64)
    with np.errstate(over="ignore"):
        for channel in channels:
            # In float32, which some formats store; adding zero makes -0 and 0 alike.
            hashes += (channel.astype(np.float32) + np.float32(0)).view(np.uint32)
            _scramble(hashes)
    return hashes


def _scramble(values: NDArray[np.uint64]) -> None:
    for _ in range(2):
        values *= np.uint64(0x9E3779B97F4A7C15)
        values ^= values >> np.uint64(31)
