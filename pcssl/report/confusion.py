"""A confusion matrix, as shares of each true class."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from pcssl.data.clouds import Indices
from pcssl.report.style import as_text, house_style

_MOST_SHOWN, _MOST_NUMBERED = 50, 16


@house_style()
def confusion_figure(title: str, counts: Indices, names: Sequence[str]) -> Figure:
    """`counts` is by true class, then by predicted class.

    Of more than 50 classes, those with the most errors are shown, and a column for all others.
    """
    present = np.flatnonzero(counts.sum(0) + counts.sum(1))
    errors = (counts.sum(0) + counts.sum(1) - 2 * counts.diagonal())[present]
    shown = np.sort(present[np.argsort(-errors, kind="stable")[:_MOST_SHOWN]])
    shares = 100 * counts[np.ix_(shown, shown)] / np.maximum(counts.sum(1)[shown, None], 1)
    rows = columns = [as_text(names[number], 20) for number in shown]
    title = as_text(title, 60)
    if len(shown) < len(present):
        elsewhere = np.where(counts.sum(1)[shown], 100 - shares.sum(1), 0).clip(min=0)
        shares, columns = np.column_stack([shares, elsewhere]), [*rows, "any other"]
        title += f"\nthe {len(shown)} of {len(present):,} classes with the most errors"

    side = np.clip(3.2 + 0.19 * len(shown), 4.5, 7.5)
    figure = Figure(figsize=(side + 0.7, side), layout="compressed")
    axis = figure.add_subplot(title=title, xlabel="predicted", ylabel="true")
    # The root keeps a confusion of a few percent visible.
    image = axis.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 100), interpolation="nearest")
    size = 9 if len(shown) <= 25 else 7.5
    axis.set_xticks(range(len(columns)), columns, rotation=90, size=size)
    axis.set_yticks(range(len(rows)), rows, size=size)
    axis.tick_params(length=0)
    axis.spines[:].set(visible=True, color="0.85")
    if len(shown) <= _MOST_NUMBERED:
        for row, column in np.argwhere(shares >= 0.5):
            share = shares[row, column]
            color = "white" if share > 40 else "black"
            axis.text(column, row, f"{share:.0f}", ha="center", va="center", size=8, color=color)
    ticks = [0, 1, 5, 10, 25, 50, 75, 100]
    figure.colorbar(image, label="% of the true class", ticks=ticks, aspect=35, pad=0.02)
    return figure
