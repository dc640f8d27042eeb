"""Bringing a raw cloud into the frame that encoders are trained in."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The rotations that take each axis to y, as the source and the sign of each new coordinate.
_TURNS = {"x": ([1, 0, 2], (-1, 1, 1)), "z": ([0, 2, 1], (1, 1, -1))}
_PIECE = 1 << 16


def enclosing_sphere(xyz: NDArray[np.float64]) -> tuple[NDArray[np.float64], float]:
    """The centroid of (N, 3) points, and the distance from it to the farthest."""
    centre = xyz.mean(axis=0)
    parts = (xyz[start : start + _PIECE] - centre for start in range(0, len(xyz), _PIECE))
    return centre, float(max(np.linalg.norm(part, axis=1).max() for part in parts))


def to_unit_sphere(
    xyz: NDArray[np.float64], sphere: tuple[NDArray[np.float64], float] | None = None
) -> NDArray[np.float32]:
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


def digest(
    channels: Sequence[NDArray[Any]], triangles: NDArray[np.int64] | None = None
) -> np.uint64:
    """A hash of (N,) coordinates and features, whatever the order of the points and faces."""
    hashes = np.zeros(len(channels[0]), dtype=np.uint64)
    for channel in channels:
        with np.errstate(over="ignore"):
            hashes += (channel.astype(np.float32) + np.float32(0)).view(np.uint32)
        _scramble(hashes)
    if triangles is not None:
        hashes = hashes[triangles[:, 0]] + hashes[triangles[:, 1]] + hashes[triangles[:, 2]]
        _scramble(hashes)
    return np.uint64(hashes.sum())


def _scramble(values: NDArray[np.uint64]) -> None:
    for _ in range(2):
        values *= np.uint64(0x9E3779B97F4A7C15)
        values ^= values >> np.uint64(31)
