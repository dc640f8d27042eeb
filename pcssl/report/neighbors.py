"""Queries beside their nearest shapes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from pcssl.report.cloud_picture import Panel, dot_for, draw_cloud
from pcssl.report.style import WRONG, as_text, house_style

_WIDTH, _HEIGHT, _TOP = 1.25, 1.55, 0.5


class Found(NamedTuple):
    """A shape with y up, its class if it has one, and its cosine to the query."""

    xyz: NDArray[np.float32]
    name: str
    label: str | None = None
    cosine: float = 1.0


@house_style()
def neighbors_figure(title: str, rows: Sequence[Sequence[Found]]) -> Figure:
    """Each row is a query, then its matches. One of another class is marked."""
    columns, height = len(rows[0]), _HEIGHT * len(rows) + _TOP
    figure = Figure(figsize=(_WIDTH * columns, height))
    grid = figure.subplots(len(rows), columns, squeeze=False)
    caption = 0.42
    top, gap = 1 - _TOP / height, caption / (_HEIGHT - caption)
    figure.subplots_adjust(0, caption / height, 1, top, 0, gap)
    figure.suptitle(as_text(title, 12 * columns), y=1 - 0.05 / height, size=10)
    for axes, row in zip(grid, rows, strict=True):
        for place, (axis, found) in enumerate(zip(axes, row, strict=True)):
            draw_cloud(axis, Panel(found.xyz), dot=dot_for(len(found.xyz), _WIDTH))
            differs = None not in (found.label, row[0].label) and found.label != row[0].label
            words = [
                "≠" * differs,
                as_text(found.label or "", 12),
                f"{found.cosine:.3f}" * (place > 0),
            ]
            text = f"{' '.join(filter(None, words))}\n{as_text(found.name, 20)}"
            axis.set_xlabel(text, size=7, labelpad=1, color=WRONG if differs else "0.15")
    for place, axis in enumerate(grid[0]):
        axis.set_title(f"match {place}" if place else "query", size=9, pad=3, color="0.3")
    figure.add_artist(Line2D([1 / columns] * 2, [0.01, top], color="0.8", linewidth=0.8))
    return figure
