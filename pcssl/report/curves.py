"""Logged values over time: a panel for each quantity, and a line for each run."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter
from numpy.typing import ArrayLike, NDArray

from pcssl.report.style import RUN_COLORS, as_text, house_style

Curve = tuple[ArrayLike, ArrayLike]

_MOST_DRAWN, _MOST_MARKED = 400, 25
_COLUMNS = 4
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1.5, 1, 1.5)))
_MARKERS = "os^Dv"
# Values that span more than this factor get a logarithmic axis, where that is allowed.
_WIDE = 30


@house_style()
def curves_figure(
    panels: Mapping[str, Mapping[str, Curve]],
    runs: Sequence[str],
    x_label: str = "epoch",
    logarithmic: bool = False,
) -> Figure:
    """`panels` has each run's (x, y) by the panel's title. A run's place in `runs` is its style."""
    rows = -(-len(panels) // _COLUMNS)
    columns = -(-len(panels) // rows)
    shown = [run for run in runs if any(run in curves for curves in panels.values())]
    legend_columns = min(len(shown), columns + 1 if max(map(len, shown)) < 20 else columns)
    height = 2.5 * rows + 0.22 * -(-len(shown) // legend_columns) + 0.1
    figure = Figure(figsize=(max(4.5, 3.1 * columns), height), layout="constrained")
    for place, (title, curves) in enumerate(panels.items(), start=1):
        axis = figure.add_subplot(rows, columns, place)
        axis.set(title=as_text(title, 36), xlabel=x_label)
        styled = [(curve, _style(runs.index(run))) for run, curve in curves.items()]
        _draw(axis, styled, logarithmic)
    handles = [Line2D([], [], **_style(runs.index(run))) for run in shown]
    labels = [as_text(run, 40) for run in shown]
    figure.legend(handles, labels, loc="outside upper left", ncols=legend_columns, handlelength=3.5)
    return figure


def _style(number: int) -> dict[str, Any]:
    return {
        "color": RUN_COLORS[number % len(RUN_COLORS)],
        "linestyle": _DASHES[number % len(_DASHES)],
        "marker": _MARKERS[number % len(_MARKERS)],
        "markersize": 3.5,
        "linewidth": 1.5,
    }


def _draw(axis: Axes, curves: Sequence[tuple[Curve, dict[str, Any]]], logarithmic: bool) -> None:
    for curve, style in curves:
        x, y = _thinned(np.array(curve, dtype=np.float64))
        axis.plot(x, y, **style, markevery=None if len(x) <= _MOST_MARKED else [])
    low, high = axis.dataLim.intervaly
    if logarithmic and 0 < _WIDE * low < high:
        axis.set_yscale("log")
        axis.yaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)),
            major_formatter=StrMethodFormatter("{x:g}"),
            minor_locator=NullLocator(),
        )
    elif low == high == 0:
        axis.set_ylim(-0.05, 1.05)
    else:
        axis.ticklabel_format(axis="y", useOffset=False)
    axis.set_xlim(left=0)
    axis.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axis.grid(color="0.92")


def _thinned(curve: NDArray[np.float64]) -> NDArray[np.float64]:
    """The finite points of a (2, n) curve; of a long one, the means of neighbours."""
    curve = curve[:, np.isfinite(curve).all(axis=0)]
    if curve.shape[1] <= _MOST_DRAWN:
        return curve
    return np.stack([part.mean(axis=1) for part in np.array_split(curve, _MOST_DRAWN, axis=1)], 1)
