"""A user's scans as the blocks that S3DIS is stored in: z up, with each point's place and class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcssl.data.blocks import LEAST_POINTS, block_coordinates, draw_blocks
from pcssl.data.clouds import FACTS, POINT_LABEL, ROOM_POSITION, Indices
from pcssl.data.features import (
    feature_values,
    find_features,
    lacking,
    point_label_column,
    point_label_values,
)
from pcssl.data.geometry import digest, turn_upright
from pcssl.data.readers import read_shapes
from pcssl.data.readers.shape import Shape, UnreadableError
from pcssl.data.sampling import Sampled, Sampler

BLOCK_CURE = "Pass --block-size the side of a block in the file's units, and --up its up axis."


class Scene:
    """A scan whose `xyz` have z up, start at 0, and are in units of a block's `side`."""

    def __init__(self, shape: Shape, features: Sequence[str], side: float, up: str) -> None:
        offered, self._up = find_features(shape.columns), up
        for name in (name for name in features if name not in offered):
            raise lacking(name, shape.columns)
        xyz = self._with_z_up(shape.xyz)
        self.xyz = (xyz - xyz.min(axis=0)) / side
        self._size = np.maximum(self.xyz.max(axis=0), 1e-30)
        # Whole, because a colour's depth is told from all the points.
        self._features = {
            name: feature_values(name, offered[name], slice(None)).astype(np.float32)
            for name in features
        }

    def fields(self, rows: Indices) -> dict[str, Any]:
        """The xyz, room position and features of (B, P) blocks of points, each (B, P, ...)."""
        fields: dict[str, NDArray[Any]] = {name: v[rows] for name, v in self._features.items()}
        fields["xyz"] = np.stack([block_coordinates(self.xyz[block]) for block in rows])
        fields[ROOM_POSITION] = self.xyz[rows] / self._size
        if "normals" in fields:
            fields["normals"] = self._with_z_up(fields["normals"])
        return {name: values.astype(np.float32, copy=False) for name, values in fields.items()}

    def _with_z_up(self, vectors: NDArray[Any]) -> NDArray[Any]:
        if self._up == "z":
            return vectors
        return np.asarray(turn_upright(vectors, self._up)[..., [0, 2, 1]] * (1, -1, 1))


@dataclass(frozen=True)
class ScanCutter:
    """Cuts each file into columns of `side` by `side` file units, scaled to 1 by 1.

    `taken` says how many points a block has, and which fields. A mesh counts as its vertices.
    """

    taken: Sampler
    side: float
    up: str

    @property
    def record(self) -> np.dtype[np.void]:
        position: Any = ROOM_POSITION, "<f4", (self.taken.points, 3)
        return np.dtype([*self.taken.record.descr, position])

    def sample_file(self, path: Path) -> Sampled:
        parts = [self._cut(shape) for shape in read_shapes(path)]
        if not parts:
            raise UnreadableError("holds no points.")
        records, facts, warnings = zip(*parts, strict=True)
        return Sampled(np.concatenate(records), np.concatenate(facts), sum(warnings, ()))

    def _cut(self, shape: Shape) -> Sampled:
        columns, labels = dict(shape.columns), None
        if self.taken.point_labels:
            key = point_label_column(columns, self.taken.point_labels)
            labels = point_label_values(columns.pop(key), key)
        scene = Scene(replace(shape, columns=columns), self.taken.features, self.side, self.up)
        xyz = scene.xyz
        blocks = list(draw_blocks(xyz, self.taken.points))
        if not blocks:
            raise UnreadableError(f"has no block with {LEAST_POINTS} points or more. {BLOCK_CURE}")
        records, facts = np.zeros(len(blocks), self.record), np.zeros(len(blocks), FACTS)
        rows = np.stack(blocks)
        for name, values in scene.fields(rows).items():
            records[name] = values
        if labels is not None:
            records[POINT_LABEL] = labels[rows]

        # The scan's own digest keeps its blocks, and those of its copies, on one side of a split.
        facts["digest"], facts["label"] = digest(list(shape.xyz.T)), shape.label
        facts["points"], facts["distinct"] = len(xyz), [_unpadded(block) for block in blocks]
        return Sampled(records, facts, shape.warnings + _sparse_warning(xyz))


def _unpadded(block: NDArray[np.int64]) -> int:
    """How many points come before the repeats that fill up a sparse block."""
    distinct = len(np.unique(block))
    return distinct if len(np.unique(block[:distinct])) == distinct else len(block)


def _sparse_warning(xyz: NDArray[np.float64]) -> tuple[str, ...]:
    column, row = np.floor(xyz[:, :2]).T
    counts = np.unique(column * (row.max() + 1) + row, return_counts=True)[1]
    lost = counts[counts < LEAST_POINTS].sum() / len(xyz)
    report = f"has {lost:.0%} of its points in blocks of under {LEAST_POINTS}, which are left out."
    return (f"{report} {BLOCK_CURE}",) * bool(lost > 0.1)
