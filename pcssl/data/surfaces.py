"""Simple surfaces that the demo shapes are built from, sampled evenly by area."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import hypot, pi
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float64]
Vector = tuple[float, float, float]


class Surface(Protocol):
    @property
    def area(self) -> float: ...

    def sample(self, count: int, generator: np.random.Generator) -> Points: ...


@dataclass(frozen=True)
class Panel:
    """The parallelogram spanned by the sides `u` and `v`, about its centre."""

    centre: Vector
    u: Vector
    v: Vector

    @property
    def area(self) -> float:
        (a, b, c), (d, e, f) = self.u, self.v
        return hypot(b * f - c * e, c * d - a * f, a * e - b * d)

    def sample(self, count: int, generator: np.random.Generator) -> Points:
        offsets = generator.uniform(-0.5, 0.5, (count, 2)) @ np.array([self.u, self.v])
        points: Points = offsets + self.centre
        return points


@dataclass(frozen=True)
class Band:
    """An upright cone, cylinder or disc between two circles, each given as (radius, height)."""

    start: tuple[float, float]
    end: tuple[float, float]
    x: float = 0.0
    z: float = 0.0

    @property
    def area(self) -> float:
        (r0, y0), (r1, y1) = self.start, self.end
        return pi * (r0 + r1) * hypot(r1 - r0, y1 - y0)

    def sample(self, count: int, generator: np.random.Generator) -> Points:
        (r0, y0), (r1, y1) = self.start, self.end
        share, turn = generator.random((2, count))
        radius = np.sqrt(r0**2 + share * (r1**2 - r0**2))
        along = share * (r0 + r1) / (r0 + radius)
        x, z = self.x + radius * np.cos(2 * pi * turn), self.z + radius * np.sin(2 * pi * turn)
        return np.stack([x, y0 + along * (y1 - y0), z], axis=1)


def sample_surfaces(parts: Sequence[Surface], count: int, generator: np.random.Generator) -> Points:
    """Draw (count, 3) points from the union of `parts`, in random order."""
    areas = np.array([part.area for part in parts])
    counts = generator.multinomial(count, areas / areas.sum())
    samples = [part.sample(n, generator) for part, n in zip(parts, counts, strict=True) if n]
    return np.concatenate(samples)[generator.permutation(count)]
