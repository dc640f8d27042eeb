"""The clouds of one split. S is the number of clouds, P the number of points in each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pcssl.data.rows import Array, Rows, take, transform
from pcssl.data.rows import Indices as Indices

Texts = NDArray[np.object_]
UNLABELLED = -1
POINT_LABEL = "label"
# Of a block's points: where they lie in their room or scan, from 0 to 1 along each axis.
ROOM_POSITION = "room_position"
# Of a benchmark's clouds that were turned to their principal axes: the xyz that they are known by.
STORED_XYZ = "stored_xyz"

# What sampling learns of each shape, in the units and axes of its file.
FACTS = np.dtype(
    [
        ("points", "<i8"),  # or vertices
        ("triangles", "<i8"),
        ("distinct", "<i8"),  # the stored points after these are repeats
        ("centre", "<f8", 3),
        ("radius", "<f8"),
        ("extent", "<f8", 3),
        ("digest", "<u8"),  # the same for the same geometry, in any format or order
        ("label", "<i8"),  # as a file of several clouds gives it
        ("offers", "u1"),  # a bit for each of the features that the file has
    ]
)


class Skipped(NamedTuple):
    """A file that was left out, and why, in words that follow its name."""

    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name} {self.reason}"


@dataclass(frozen=True)
class Clouds:
    """Clouds with y up. Those of a folder or a packed file stay on disk, as `Rows`.

    Attributes:
        xyz: (S, P, 3) finite coordinates. Any first n points of a cloud cover its whole shape.
        labels: (S,) class of each cloud, or UNLABELLED; None if no cloud has one.
        point_fields: named per-point features and labels, each (S, P, ...).
        features: the point fields that follow xyz in an encoder's input.
        names: (S,) of each cloud, its file's path within the data set.
        groups: (S,) clouds of one group must not be split; "" is no group.
        facts: (S,) FACTS, or None for clouds that are used as a benchmark stores them.
        skipped: the files of this split that were left out.
    """

    xyz: Array
    labels: Indices | None = None
    point_fields: Mapping[str, Array] = field(default_factory=dict)
    features: tuple[str, ...] = ()
    names: Texts | None = None
    groups: Texts | None = None
    facts: NDArray[np.void] | None = None
    skipped: tuple[Skipped, ...] = ()

    def __len__(self) -> int:
        return len(self.xyz)

    @property
    def points(self) -> int:
        """The number of points stored for each cloud."""
        return int(self.xyz.shape[1])

    @property
    def counts(self) -> Indices:
        """(S,) how many of each cloud's first points are distinct. Smaller clouds repeat theirs."""
        if self.facts is None:
            return np.full(len(self), self.points)
        counts: Indices = np.minimum(self.facts["distinct"], self.points)
        return counts

    def select(self, indices: Indices) -> Self:
        """Return the clouds at `indices`, with all that belongs to them."""
        per_cloud = {name: getattr(self, name) for name in ("labels", "names", "groups", "facts")}
        return replace(
            self.with_arrays(lambda _, array: take(array, indices)),
            **{name: values[indices] for name, values in per_cloud.items() if values is not None},
        )

    def labelled(self) -> Self:
        """Return the clouds that have a label."""
        known = (
            np.flatnonzero(self.labels != UNLABELLED) if self.labels is not None else np.arange(0)
        )
        return self if len(known) == len(self) else self.select(known)

    def first_points(self, points: int) -> Self:
        if points >= self.points:
            return self
        return self.with_arrays(lambda _, array: transform(array, lambda v, _: v[:, :points]))

    def with_arrays(self, change: Callable[[str, Array], Array]) -> Self:
        """Apply `change(name, array)` to xyz and to each point field."""
        fields = {name: change(name, array) for name, array in self.point_fields.items()}
        return replace(self, xyz=change("xyz", self.xyz), point_fields=fields)

    @property
    def inputs(self) -> Array:
        """(S, P, C) xyz and then the features, as an encoder takes them."""
        if not self.features:
            return self.xyz
        parts = [self.xyz, *(self.point_fields[name] for name in self.features)]

        def fetch(rows: Indices) -> NDArray[Any]:
            return np.concatenate([part[rows] for part in parts], axis=2)

        channels = sum(part.shape[2] for part in parts)
        row_bytes = getattr(self.xyz, "row_bytes", 4 * self.points * channels)
        return Rows(fetch, (len(self), self.points, channels), np.dtype(np.float32), row_bytes)
