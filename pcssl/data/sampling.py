"""From a shape of any size to a fixed number of points.

The draws are seeded by the shape's numbers of points and faces, so a file gives the same cloud
wherever it lies and however it is moved, scaled or saved. Up to STORED_POINTS, asking for fewer
points gives the first of the same ones.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcssl.data.clouds import FACTS, POINT_LABEL, Indices
from pcssl.data.features import (
    feature_values,
    find_features,
    lacking,
    point_label_column,
    point_label_values,
)
from pcssl.data.geometry import digest, enclosing_sphere, to_unit_sphere
from pcssl.data.options import FEATURE_CHANNELS, STORED_POINTS
from pcssl.data.readers import read_shapes
from pcssl.data.readers.shape import Shape, Triangles, UnreadableError
from pcssl.native import choose_instruction_set, cpu_module

# Farthest points are chosen among this many times as many random ones of a surface...
_SURFACE_POOL = 4
# ...or among this many of a cloud's points.
_CLOUD_POOL = 1 << 18


class Sampled(NamedTuple):
    """The clouds of one file: a record and FACTS for each."""

    records: NDArray[np.void]
    facts: NDArray[np.void]
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Sampler:
    """Attributes:
    sampling: random, farthest, or "first" for files whose order is a benchmark's protocol.
    column_names: what a benchmark's columns after x, y and z are.
    """

    points: int = STORED_POINTS
    sampling: str = "random"
    features: tuple[str, ...] = ()
    point_labels: str | None = None
    column_names: tuple[str, ...] = ()

    @property
    def record(self) -> np.dtype[np.void]:
        channels = {"xyz": 3} | {name: FEATURE_CHANNELS[name] for name in self.features}
        fields: list[Any] = [(name, "<f4", (self.points, size)) for name, size in channels.items()]
        return np.dtype(fields + [(POINT_LABEL, "<i4", (self.points,))] * bool(self.point_labels))

    def sample_file(self, path: Path) -> Sampled:
        parts = [self.sample(shape) for shape in read_shapes(path)]
        if not parts:
            raise UnreadableError("holds no points.")
        records, facts, warnings = zip(*parts, strict=True)
        if not all(each["radius"] for each in facts):
            raise UnreadableError("has a cloud whose points all lie in one place.")
        return Sampled(np.concatenate(records), np.concatenate(facts), sum(warnings, ()))

    def sample(self, shape: Shape) -> Sampled:
        """One cloud in the unit sphere, with the axes of its file."""
        record, facts = np.zeros(1, self.record), np.zeros(1, FACTS)
        xyz, columns = shape.xyz, dict(shape.columns)
        if self.column_names:
            columns = dict(zip(self.column_names, columns.values(), strict=False))
        extent = [xyz[:, axis].max() - xyz[:, axis].min() for axis in range(3)]
        if max(extent) > 1e30:
            raise UnreadableError(f"spans {max(extent):.3g} units, so its coordinates are damaged.")
        generator = np.random.default_rng(
            [len(xyz), 0 if shape.triangles is None else len(shape.triangles)]
        )
        surface = _Surface.of(xyz, shape.triangles)
        draw = (
            self._from_surface(surface, generator) if surface else self._from_cloud(xyz, generator)
        )
        record["xyz"] = to_unit_sphere(draw.blend(xyz[draw.corners]), draw.sphere)

        if self.point_labels:
            key = point_label_column(columns, self.point_labels)
            record[POINT_LABEL] = point_label_values(columns.pop(key), key)[draw.nearest]
        offered = find_features(columns)
        for name in self.features:
            if name == "normals" and surface:
                values = surface.normals(draw.corners)
            elif name in offered:
                values = draw.blend(feature_values(name, offered[name], draw.corners))
            else:
                raise lacking(name, columns)
            if name == "normals":
                values /= np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-300)
            record[name] = values

        has = [
            name in offered or (name == "normals" and bool(surface)) for name in FEATURE_CHANNELS
        ]
        triangles = surface.triangles if surface else None
        painted = [c for name in self.features if name != "normals" for c in offered[name]]
        facts[0] = (
            len(xyz),
            0 if triangles is None else len(triangles),
            self.points if surface else min(len(xyz), self.points),
            *draw.sphere,
            extent,
            digest([*xyz.T, *painted], triangles),
            shape.label,
            sum(bit << place for place, bit in enumerate(has)),
        )
        return Sampled(record, facts, shape.warnings)

    def _from_cloud(self, xyz: NDArray[np.float64], generator: np.random.Generator) -> "_Draw":
        sphere = enclosing_sphere(xyz)
        order = np.arange(len(xyz)) if self.sampling == "first" else generator.permutation(len(xyz))
        if self.sampling == "farthest":
            pool = order[: max(_CLOUD_POOL, self.points)]
            order = pool[farthest_order(to_unit_sphere(xyz[pool], sphere)[None], self.points)[0]]
        corners = np.resize(order[: self.points], self.points)[:, None]
        return _Draw(corners, np.ones(corners.shape), sphere)

    def _from_surface(self, surface: "_Surface", generator: np.random.Generator) -> "_Draw":
        count = max(self.points, STORED_POINTS) * (
            _SURFACE_POOL if self.sampling == "farthest" else 1
        )
        face, across, along = generator.random((count, 3)).T
        corners = surface.triangles[
            np.searchsorted(surface.areas[:-1], face * surface.areas[-1], "right")
        ]
        root = np.sqrt(across)
        weights = np.stack([1 - root, root * (1 - along), root * along], axis=1)
        xyz = _blend(weights, surface.xyz[corners])
        sphere = enclosing_sphere(xyz[:STORED_POINTS])
        rows = np.arange(self.points)
        if self.sampling == "farthest":
            rows = farthest_order(to_unit_sphere(xyz, sphere)[None], self.points)[0]
        return _Draw(corners[rows], weights[rows], sphere)


def farthest_order(xyz: NDArray[np.float32], count: int, threads: int = 1) -> Indices:
    """`pcssl.ops.farthest_points` of (B, N, 3) clouds, without torch and of at most N points."""
    chosen = np.empty((len(xyz), min(count, xyz.shape[1])), dtype=np.int64)
    cpu_module(choose_instruction_set()).farthest_points(np.ascontiguousarray(xyz), chosen, threads)
    return chosen


class _Draw(NamedTuple):
    """Each drawn point as a weighted sum of its (P, 3) face corners, or of (P, 1) points."""

    corners: Indices
    weights: NDArray[np.float64]
    sphere: tuple[NDArray[np.float64], float]

    def blend(self, at_corners: NDArray[np.float64]) -> NDArray[np.float64]:
        return _blend(self.weights, at_corners)

    @property
    def nearest(self) -> Indices:
        return np.take_along_axis(self.corners, self.weights.argmax(axis=1)[:, None], 1)[:, 0]


def _blend(weights: NDArray[np.float64], at_corners: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(np.einsum("pc,pcd->pd", weights, at_corners))


@dataclass(frozen=True)
class _Surface:
    xyz: NDArray[np.float64]
    triangles: Triangles
    areas: NDArray[np.float64]  # cumulative

    @classmethod
    def of(cls, xyz: NDArray[np.float64], triangles: Triangles | None) -> "_Surface | None":
        """None where there is no area to sample, and the vertices serve as a cloud."""
        if triangles is None or not len(triangles):
            return None
        areas = np.cumsum(np.sqrt(sum(part * part for part in _cross(xyz, triangles))))
        return cls(xyz, triangles, areas) if areas[-1] > 0 else None

    def normals(self, triangles: Triangles) -> NDArray[np.float64]:
        return np.stack(_cross(self.xyz, triangles), axis=1)


def _cross(xyz: NDArray[np.float64], triangles: Triangles) -> list[NDArray[np.float64]]:
    """The cross products of two sides, by coordinate, which is thrice as fast as np.cross."""
    a, b, c = np.ascontiguousarray(triangles.T)
    (ux, vx), (uy, vy), (uz, vz) = ((x[b] - x[a], x[c] - x[a]) for x in np.ascontiguousarray(xyz.T))
    return [uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx]
