"""Cutting a scene with z up into the blocks that PointNet and DGCNN segment."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pcssl.data.clouds import Indices

BLOCK_POINTS = 4096
BLOCK_SIDE = 1.0
LEAST_POINTS = 100


def block_members(xyz: NDArray[np.float64]) -> list[Indices]:
    """The rows of each full-height column that has LEAST_POINTS or more."""
    floor = xyz[:, :2] - xyz[:, :2].min(axis=0)
    last = np.maximum(np.ceil(floor.max(axis=0) / BLOCK_SIDE) - 1, 0)
    column, row = np.minimum(floor // BLOCK_SIDE, last).T
    cells = column * (last[1] + 1) + row
    order = np.argsort(cells, kind="stable")
    columns = np.split(order, np.flatnonzero(np.diff(cells[order])) + 1)
    return [members for members in columns if len(members) >= LEAST_POINTS]


def draw_blocks(xyz: NDArray[np.float64], points: int = BLOCK_POINTS) -> Iterator[Indices]:
    """The rows of `points` points of each block.

    A block with more is drawn from with replacement, and one with fewer is padded with repeats.
    """
    generator = np.random.default_rng(len(xyz))
    for members in block_members(xyz):
        if len(members) > points:
            yield generator.choice(members, points)
        else:
            repeats = generator.choice(members, points - len(members))
            yield np.concatenate([generator.permutation(members), repeats])


def block_coordinates(xyz: NDArray[np.float64]) -> NDArray[np.float64]:
    """A block's points with x and y about its middle. They come from the room's lowest corner."""
    corner = np.append(xyz[:, :2].min(axis=0) + BLOCK_SIDE / 2, 0)
    return np.asarray(xyz - corner)
