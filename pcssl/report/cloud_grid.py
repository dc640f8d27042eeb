"""Clouds with y up, drawn standing on a floor."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray

from pcssl.errors import printable

_PANEL_INCHES = 2.0
_HEADING, _TILT = np.radians(35), np.radians(20)
# From a cloud's axes to right, up and towards the viewer.
_CAMERA = np.array(
    [[1, 0, 0], [0, np.cos(_TILT), -np.sin(_TILT)], [0, np.sin(_TILT), np.cos(_TILT)]]
) @ np.array(
    [[np.cos(_HEADING), 0, np.sin(_HEADING)], [0, 1, 0], [-np.sin(_HEADING), 0, np.cos(_HEADING)]]
)
_LONGEST_NAME = 28


class Panel(NamedTuple):
    """(N, 3) points, and their colours from 0 to 1; without any, they are coloured by height."""

    xyz: NDArray[np.float32]
    colors: NDArray[np.float32] | None = None


def cloud_grid(
    title: str, columns: Sequence[str], names: Sequence[str], rows: Sequence[Sequence[Panel]]
) -> Figure:
    """One row of panels for each name, all at one scale."""
    height = _PANEL_INCHES * len(rows) + 1
    figure = Figure(figsize=(_PANEL_INCHES * len(columns) + 0.5, height), dpi=110)
    grid = figure.subplots(len(rows), len(columns), squeeze=False)
    figure.subplots_adjust(0.045, 0.01, 0.995, 1 - 0.95 / height, 0.02, 0.02)
    # Names are the user's, so a $ in one must not start a formula.
    figure.suptitle(title, y=1 - 0.1 / height, fontsize=11, parse_math=False)
    reach = (
        max(float(np.linalg.norm(row[0].xyz - row[0].xyz.mean(0), axis=1).max()) for row in rows)
        or 1
    )
    for axes, name, row in zip(grid, names, rows, strict=True):
        lines = [printable(line) for line in name.split("\n")]
        lines = [
            line if len(line) <= _LONGEST_NAME else "..." + line[3 - _LONGEST_NAME :]
            for line in lines
        ]
        axes[0].set_ylabel("\n".join(lines), fontsize=8, parse_math=False)
        for axis, panel in zip(axes, row, strict=True):
            _draw(axis, panel, reach)
    for axis, column in zip(grid[0], columns, strict=True):
        axis.set_title(column, fontsize=10)
    return figure


def _draw(axis: Axes, panel: Panel, reach: float) -> None:
    xyz = (panel.xyz - (panel.xyz.min(axis=0) + panel.xyz.max(axis=0)) / 2) / reach
    floor = xyz[:, 1].min()
    ticks = np.linspace(-0.8, 0.8, 5)
    lines = [[(t, floor, -0.8), (t, floor, 0.8)] for t in ticks]
    lines += [[(-0.8, floor, t), (0.8, floor, t)] for t in ticks]
    axis.add_collection(
        LineCollection(
            list(np.array(lines) @ _CAMERA[:2].T), colors="0.75", linewidths=0.6, zorder=0
        )
    )
    shadow = (xyz * [1, 0, 1] + [0, floor, 0]) @ _CAMERA.T
    axis.scatter(shadow[:, 0], shadow[:, 1], s=4, color="0.87", linewidths=0)

    seen = xyz @ _CAMERA.T
    colors = panel.colors
    if colors is None:
        colors = colormaps["viridis"](0.9 * (xyz[:, 1] - floor) / (np.ptp(xyz[:, 1]) or 1))
    order = np.argsort(seen[:, 2])
    axis.scatter(seen[order, 0], seen[order, 1], s=3, c=np.clip(colors[order], 0, 1), linewidths=0)
    axis.annotate(
        "up",
        (-1.05, 1.05),
        (-1.05, 0.62),
        ha="center",
        fontsize=8,
        color="0.3",
        arrowprops={"arrowstyle": "->", "color": "0.3"},
    )
    axis.set(xlim=(-1.2, 1.2), ylim=(-1.25, 1.15), xticks=[], yticks=[], aspect="equal")
    for spine in axis.spines.values():
        spine.set_visible(False)
