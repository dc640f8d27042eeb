"""How sampled clouds become an encoder's input. It travels with a model."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat, PositiveInt, computed_field, model_validator

from pcssl.data.clouds import STORED_XYZ, Clouds
from pcssl.data.geometry import principal_axes, turn_upright
from pcssl.data.options import STORED_POINTS, Features, Sampling, Scale, Up
from pcssl.data.rows import Array, Indices, transform
from pcssl.schema import Table

_MEASURED_CLOUDS = 256


class Preprocessing(Table):
    """What is done to each cloud.

    Attributes:
        points: the most that are taken of a cloud.
        up: the axis of raw clouds that is turned to y; with "none", see `frame`.
        scale: "unit" fits each cloud into the unit sphere; "keep" divides all by `unit_radius`.
        intensity_range: the raw intensities that become 0 and 1.
    """

    points: PositiveInt = STORED_POINTS
    sampling: Sampling = "random"
    up: Up = "y"
    scale: Scale = "unit"
    unit_radius: PositiveFloat | None = None
    features: Features = ()
    intensity_range: tuple[float, float] | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def frame(self) -> Literal["upright", "principal"]:
        """A shape with no upright is turned to its principal axes, whatever its pose."""
        return "principal" if self.up == "none" else "upright"

    @model_validator(mode="before")
    @classmethod
    def _without_frame(cls, given: Any) -> Any:
        """A model file states the frame for other programs."""
        return (
            {k: v for k, v in given.items() if k != "frame"} if isinstance(given, dict) else given
        )

    def apply(self, clouds: Clouds) -> Clouds:
        """Turn and scale clouds that have the axes of their files and fill the unit sphere."""
        sizes, counts = None, clouds.counts
        if self.scale == "keep" and self.unit_radius and clouds.facts is not None:
            sizes = (clouds.facts["radius"] / self.unit_radius).astype(np.float32)

        def change(name: str, values: NDArray[Any], rows: Indices) -> NDArray[Any]:
            if name in ("xyz", "normals") and self.frame == "principal" and len(rows):
                xyz = values if name == "xyz" else clouds.xyz[rows]
                values = _in_own_frames(values, xyz, np.minimum(counts[rows], STORED_POINTS))
            elif name in ("xyz", "normals"):
                values = turn_upright(values, self.up)
            if name == "xyz" and sizes is not None:
                values = values * sizes[rows, None, None]
            if name == "intensity" and self.intensity_range:
                low, high = self.intensity_range
                values = (values - np.float32(low)) / np.float32(high - low or 1)
            return values

        def change_all(name: str, array: Array) -> Array:
            return transform(array, lambda values, rows: change(name, values, rows))

        changed = replace(clouds.with_arrays(change_all), features=self.features)
        if self.frame == "principal" and clouds.facts is None:
            return replace(changed, point_fields={**changed.point_fields, STORED_XYZ: clouds.xyz})
        return changed

    @property
    def needs_measuring(self) -> bool:
        return (self.scale == "keep" and self.unit_radius is None) or (
            "intensity" in self.features and self.intensity_range is None
        )

    def measured_on(self, train: Clouds) -> "Preprocessing":
        """Fill in the factors that the whole set shares."""
        found: dict[str, Any] = {}
        if self.scale == "keep" and self.unit_radius is None:
            # The median, so that one file in the wrong units does not shrink all the others.
            radii = 1.0 if train.facts is None else train.facts["radius"]
            found["unit_radius"] = float(np.median(radii))
        if "intensity" in self.features and self.intensity_range is None:
            rows = np.linspace(0, len(train) - 1, min(len(train), _MEASURED_CLOUDS), dtype=np.int64)
            values = train.point_fields["intensity"][rows]
            found["intensity_range"] = float(values.min()), float(values.max())
        return self.model_copy(update=found)


def _in_own_frames(vectors: NDArray[Any], xyz: NDArray[Any], counts: Indices) -> NDArray[Any]:
    """(S, P, 3) vectors, turned to the principal axes of the first `counts` points of `xyz`."""
    turned = np.empty(vectors.shape, vectors.dtype)
    for row, count in enumerate(counts):
        turned[row] = vectors[row] @ principal_axes(xyz[row, :count])
    return turned
