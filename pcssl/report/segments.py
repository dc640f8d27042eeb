"""Segmentations beside the truth."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from pcssl.data.clouds import Indices
from pcssl.report.cloud_picture import Panel, dot_for, draw_cloud
from pcssl.report.style import CLASS_COLORS, NEUTRAL, WRONG, as_text, house_style

_TOP, _LEFT, _LEGEND = 0.55, 0.3, 1.6


class Segmented(NamedTuple):
    """(N, 3) points with y up, their (N,) classes, and the predicted ones by column title.

    A negative true class is no label.
    """

    name: str
    xyz: NDArray[np.float32]
    truth: Indices
    predictions: Mapping[str, Indices]


@house_style()
def segments_figure(
    title: str, examples: Sequence[Segmented], class_names: Sequence[str], scenes: bool = False
) -> Figure:
    """A row for each example. A single prediction is followed by its errors.

    `scenes` are drawn larger, from above and without a class named ceiling.
    """
    titles = ["truth", *examples[0].predictions, *["errors"] * (len(examples[0].predictions) == 1)]
    width, row_height = (3.0, 2.7) if scenes else (1.8, 1.75)
    size = _LEFT + width * len(titles) + _LEGEND, row_height * len(examples) + _TOP
    figure = Figure(figsize=size)
    grid = figure.subplots(len(examples), len(titles), squeeze=False)
    edges = _LEFT / size[0], 0.22 / size[1], 1 - _LEGEND / size[0], 1 - _TOP / size[1]
    figure.subplots_adjust(*edges, 0, 0.16)
    figure.suptitle(as_text(title, 70), y=1 - 0.05 / size[1], size=10)
    hidden = [n for n, name in enumerate(class_names) if scenes and name.lower() == "ceiling"]
    for axes, example in zip(grid, examples, strict=True):
        truth, guesses = example.truth, list(example.predictions.values())
        shown = ~np.isin(truth, hidden) | np.isin(truth, hidden).all()
        colors = _colors(np.concatenate([c[shown] for c in (truth, *guesses)]), len(class_names))
        # The last row is for points without a label.
        table = np.array([to_rgb(colors.get(n, NEUTRAL)) for n in range(len(class_names) + 1)])
        painted = [table[np.maximum(classes, -1)] for classes in (truth, *guesses)]
        wrong = (guesses[0] != truth) & (truth >= 0)
        painted.append(np.where(wrong[:, None], to_rgb(WRONG), to_rgb(NEUTRAL)))
        for axis, paint in zip(axes, painted, strict=False):
            panel = Panel(example.xyz[shown], paint[shown])
            draw_cloud(axis, panel, tilt=58 if scenes else 20, dot=dot_for(shown.sum(), width))
        for axis, guess in zip(axes[1:], guesses, strict=False):
            right = (guess == truth).sum() / max(1, (truth >= 0).sum())
            axis.set_xlabel(f"{right:.1%} of the points right", size=8, labelpad=1)
        axes[0].set_ylabel(as_text(example.name, 26), size=8)
        axes[-1].legend(
            [Patch(color=color) for color in colors.values()],
            [as_text(class_names[number], 18) for number in colors],
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            fontsize=8 if scenes or len(colors) < 10 else 6,
            handlelength=0.8,
            labelspacing=0.25,
        )
    for axis, column in zip(grid[0], titles, strict=True):
        axis.set_title(as_text(column), size=9, pad=3, color="0.3")
    return figure


def _colors(found: Indices, classes: int) -> dict[int, str]:
    """By class. If there are more classes than colours, a row colours its own commonest."""
    present, counts = np.unique(found[found >= 0], return_counts=True)
    if classes <= len(CLASS_COLORS):
        return {number: CLASS_COLORS[number] for number in present.tolist()}
    commonest = np.sort(present[np.argsort(-counts, kind="stable")[: len(CLASS_COLORS)]])
    return dict(zip(commonest.tolist(), CLASS_COLORS, strict=False))
