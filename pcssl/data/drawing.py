"""Choosing points on a surface, or among a cloud's.

The draws are seeded by the shape's number of points or of faces, so a file gives the same cloud
wherever it lies and however it is moved, scaled or saved. Up to STORED_POINTS, asking for fewer
points gives the first of the same ones.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcssl.data.clouds import Indices
from pcssl.data.geometry import Sphere, enclosing_sphere, to_unit_sphere
from pcssl.data.options import STORED_POINTS
from pcssl.data.readers.shape import Triangles
from pcssl.native import choose_instruction_set, cpu_module

# Farthest points are chosen among this many times as many random ones of a surface,
_SURFACE_POOL = 4
# or among at most this many of a cloud's points.
_CLOUD_POOL = 1 << 18


class Draw(NamedTuple):
    """Each drawn point as a weighted sum of the (P, 3) corners of its face, or of (P, 1) points."""

    corners: Indices
    weights: NDArray[np.float64]
    sphere: Sphere

    def blend(self, at_corners: NDArray[np.float64]) -> NDArray[np.float64]:
        return _blend(self.weights, at_corners)

    @property
    def nearest(self) -> Indices:
        return np.take_along_axis(self.corners, self.weights.argmax(axis=1)[:, None], 1)[:, 0]


def draw_from_cloud(xyz: NDArray[np.float64], count: int, sampling: str) -> Draw:
    """Distinct points, repeated in turn if there are too few. "first" keeps the stored order."""
    sphere = enclosing_sphere(xyz)
    if sampling == "first":
        order = np.arange(min(count, len(xyz)))
    elif sampling == "farthest":
        pool = _shuffled(len(xyz), max(_CLOUD_POOL, count))
        order = pool[farthest_order(to_unit_sphere(xyz[pool], sphere)[None], count)[0]]
    else:
        order = _shuffled(len(xyz), max(STORED_POINTS, count))[:count]
    corners = np.resize(order, count)[:, None]
    return Draw(corners, np.ones(corners.shape), sphere)


def _shuffled(points: int, most: int) -> Indices:
    return np.random.default_rng(points).choice(points, min(points, most), replace=False)


def draw_from_surface(
    xyz: NDArray[np.float64], triangles: Triangles, count: int, sampling: str
) -> Draw | None:
    """Points spread by area, or None if the triangles have none."""
    areas = np.cumsum(np.sqrt(sum(part * part for part in cross_products(xyz, triangles))))
    if not len(areas) or not areas[-1]:
        return None
    pool = max(count, STORED_POINTS) * (_SURFACE_POOL if sampling == "farthest" else 1)
    face, across, along = np.random.default_rng(len(triangles)).random((pool, 3)).T
    corners = triangles[np.searchsorted(areas[:-1], face * areas[-1], "right")]
    root = np.sqrt(across)
    weights = np.stack([1 - root, root * (1 - along), root * along], axis=1)
    points = _blend(weights, xyz[corners])
    sphere, rows = enclosing_sphere(points[:STORED_POINTS]), np.arange(count)
    if sampling == "farthest":
        rows = farthest_order(to_unit_sphere(points, sphere)[None], count)[0]
    return Draw(corners[rows], weights[rows], sphere)


def farthest_order(xyz: NDArray[np.float32], count: int, threads: int = 1) -> Indices:
    """`pcssl.ops.farthest_points` of (B, N, 3) clouds, without torch and of at most N points."""
    chosen = np.empty((len(xyz), min(count, xyz.shape[1])), dtype=np.int64)
    cpu_module(choose_instruction_set()).farthest_points(np.ascontiguousarray(xyz), chosen, threads)
    return chosen


def cross_products(xyz: NDArray[np.float64], triangles: Triangles) -> list[NDArray[np.float64]]:
    """Of two sides of each triangle, by coordinate, which is faster than np.cross."""
    a, b, c = np.ascontiguousarray(triangles.T)
    (ux, vx), (uy, vy), (uz, vz) = ((x[b] - x[a], x[c] - x[a]) for x in np.ascontiguousarray(xyz.T))
    return [uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx]


def _blend(weights: NDArray[np.float64], at_corners: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(np.einsum("pc,pcd->pd", weights, at_corners))
