"""From a shape of any size to one record of a fixed number of points."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcssl.data.clouds import FACTS, POINT_LABEL
from pcssl.data.drawing import cross_products, draw_from_cloud, draw_from_surface
from pcssl.data.features import (
    feature_values,
    find_features,
    lacking,
    point_label_column,
    point_label_values,
)
from pcssl.data.geometry import digest, extent, to_unit_sphere
from pcssl.data.options import FEATURE_CHANNELS, STORED_POINTS
from pcssl.data.readers import read_shapes
from pcssl.data.readers.shape import Shape, UnreadableError

_LARGEST_COORDINATE = 1e30
NO_EXTENT = "has a cloud whose points all lie in one place."


class Sampled(NamedTuple):
    """The clouds of one file: a record and FACTS for each."""

    records: NDArray[np.void]
    facts: NDArray[np.void]
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Sampler:
    """What is taken of each shape.

    Attributes:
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
            raise UnreadableError(NO_EXTENT)
        if len(parts) == 1:
            return parts[0]
        return Sampled(np.concatenate(records), np.concatenate(facts), sum(warnings, ()))

    def sample(self, shape: Shape) -> Sampled:
        """One cloud in the unit sphere, with the axes of its file."""
        record, facts = np.zeros(1, self.record), np.zeros(1, FACTS)
        xyz, columns = shape.xyz, dict(shape.columns)
        if self.column_names:
            columns = dict(zip(self.column_names, columns.values(), strict=False))
        sides = extent(xyz)
        if (reach := max(*sides, *np.abs(xyz[0]))) > _LARGEST_COORDINATE:
            raise UnreadableError(f"reaches {reach:.3g} units, so its coordinates are damaged.")
        triangles, draw = shape.triangles, None
        if triangles is not None:
            draw = draw_from_surface(xyz, triangles, self.points, self.sampling)
        if draw is None:
            triangles, draw = None, draw_from_cloud(xyz, self.points, self.sampling)
        record["xyz"] = to_unit_sphere(draw.blend(xyz[draw.corners]), draw.sphere)

        if self.point_labels:
            key = point_label_column(columns, self.point_labels)
            record[POINT_LABEL] = point_label_values(columns.pop(key), key)[draw.nearest]
        offered = find_features(columns)
        for name in self.features:
            if name == "normals" and triangles is not None:
                values = np.stack(cross_products(xyz, draw.corners), axis=1)
            elif name in offered:
                values = draw.blend(feature_values(name, offered[name], draw.corners))
            else:
                raise lacking(name, columns)
            if name == "normals":
                values /= np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-300)
            record[name] = values

        has = {*offered} if triangles is None else {*offered, "normals"}
        painted = [c for name in self.features if name != "normals" for c in offered[name]]
        facts[0] = (
            len(xyz),
            0 if triangles is None else len(triangles),
            min(len(xyz), self.points) if triangles is None else self.points,
            *draw.sphere,
            sides,
            digest([*xyz.T, *painted], triangles),
            shape.label,
            sum((name in has) << bit for bit, name in enumerate(FEATURE_CHANNELS)),
        )
        return Sampled(record, facts, shape.warnings)
