"""Cutting a scene with z up into the blocks that PointNet and DGCNN segment."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pcssl.data.clouds import Indices

BLOCK_POINTS = 4096
BLOCK_SIDE = 1.0
LEAST_POINTS = 100


def draw_blocks(xyz: NDArray[np.float64], points: int = BLOCK_POINTS) -> Iterator[Indices]:
    """The rows of `points` points of each full-height column that has LEAST_POINTS or more.

    A column with more is drawn from with replacement, and one with fewer is padded with repeats.
    """
    floor = xyz[:, :2] - xyz[:, :2].min(axis=0)
    last = np.maximum(np.ceil(floor.max(axis=0) / BLOCK_SIDE) - 1, 0)
    column, row = np.minimum(floor // BLOCK_SIDE, last).T
    cells = column * (last[1] + 1) + row
    order = np.argsort(cells, kind="stable")
    generator = np.random.default_rng(len(xyz))
    for members in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1):
        if len(members) > points:
            yield generator.choice(members, points)
        elif len(members) >= LEAST_POINTS:
            repeats = generator.choice(members, points - len(members))
            yield np.concatenate([generator.permutation(members), repeats])


def block_coordinates(xyz: NDArray[np.float64]) -> NDArray[np.float64]:
    """A block's points with x and y about its middle. They come from the room's lowest corner."""
    corner = np.append(xyz[:, :2].min(axis=0) + BLOCK_SIDE / 2, 0)
    return np.asarray(xyz - corner)
