"""Rows of clouds at one scale, to show which way is up and what the views do."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from pcssl.report.cloud_picture import Panel, draw_cloud
from pcssl.report.style import as_text, house_style

_PANEL_INCHES = 2.0


@house_style()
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
    reach = max(float(np.linalg.norm(r[0].xyz - r[0].xyz.mean(0), axis=1).max()) for r in rows)
    arrow = {"arrowstyle": "->", "color": "0.3"}
    for axes, name, row in zip(grid, names, rows, strict=True):
        axes[0].set_ylabel("\n".join(map(as_text, name.split("\n"))), fontsize=8)
        for axis, panel in zip(axes, row, strict=True):
            draw_cloud(axis, panel, reach or 1)
            axis.annotate(
                "up", (-1.05, 1.05), (-1.05, 0.62), ha="center", color="0.3", arrowprops=arrow
            )
    for axis, column in zip(grid[0], columns, strict=True):
        axis.set_title(column)
    return figure
