"""t-SNE maps of embeddings, coloured by class."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from sklearn.preprocessing import normalize

from pcssl.report.style import CLASS_COLORS, NEUTRAL, as_text, house_style

FEWEST_MAPPED = 5
_COMPONENTS, _PERPLEXITY = 50, 30
_COLORS, _MARKERS = CLASS_COLORS[:10], "o^sP"
_PANEL_INCHES = 5.0
_NAME_SIZE = 7


class Map(NamedTuple):
    """(S, 2) places, and each one's class; None is no label."""

    places: NDArray[np.float32]
    classes: Sequence[str | None]


def tsne(embeddings: NDArray[np.float32]) -> NDArray[np.float32]:
    """(S, F) embeddings, of which the direction counts, to (S, 2). The same on every call."""
    if len(embeddings) < FEWEST_MAPPED:
        raise ValueError(f"t-SNE needs {FEWEST_MAPPED} embeddings or more, not {len(embeddings)}")
    directions = normalize(embeddings)
    if not np.ptp(directions, axis=0).any():
        return np.zeros((len(directions), 2), np.float32)
    reduced = PCA(min(_COMPONENTS, *directions.shape), random_state=0).fit_transform(directions)
    perplexity = min(_PERPLEXITY, (len(reduced) - 1) / 3)
    mapper = TSNE(perplexity=perplexity, max_iter=750, random_state=0)
    return np.asarray(mapper.fit_transform(reduced))


@house_style()
def tsne_figure(maps: Mapping[str, Map]) -> Figure:
    """A panel for each title. The 40 largest classes get a colour and a marker; others are grey."""
    sizes = Counter(name for each in maps.values() for name in each.classes if name is not None)
    named = sorted(name for name, _ in sizes.most_common(len(_COLORS) * len(_MARKERS)))
    styles = {name: _style(number) for number, name in enumerate(named)}
    legend = [(as_text(name, 20), style) for name, style in styles.items()]
    others = [f"{len(sizes) - len(named):,} other classes"] * (len(sizes) > len(named))
    others += ["no label"] * any(None in each.classes for each in maps.values())
    if named and others:
        legend.append((", ".join(others), {"color": NEUTRAL, "marker": "o"}))

    rows = -(-len(maps) // 3)
    columns = -(-len(maps) // rows)
    side = _PANEL_INCHES * (1.4 if columns == 1 else 1)
    longest = max((len(label) for label, _ in legend), default=1)
    legend_columns = max(1, int(side * columns / (0.55 + 0.075 * longest)))
    height = side * rows + 0.2 * -(-len(legend) // legend_columns) + 0.3
    figure = Figure(figsize=(side * columns, height), layout="constrained")
    for place, (title, each) in enumerate(maps.items(), start=1):
        axis = figure.add_subplot(rows, columns, place)
        axis.set(title=as_text(title, 60), xticks=[], yticks=[])
        axis.spines[:].set(visible=True, color="0.85")
        _draw(axis, each, styles, side)
    if legend:
        handles = [Line2D([], [], linestyle="", markersize=6, **style) for _, style in legend]
        labels, place_of = [label for label, _ in legend], "outside lower center"
        figure.legend(handles, labels, loc=place_of, ncols=legend_columns, handletextpad=0.1)  # type: ignore[call-overload]
    return figure


def _style(number: int) -> dict[str, Any]:
    """Neighbouring classes differ in both, and no two of the first 40 in neither."""
    turn, color = divmod(number, len(_COLORS))
    return {"color": _COLORS[color], "marker": _MARKERS[(color + turn) % len(_MARKERS)]}


def _draw(axis: Axes, each: Map, styles: Mapping[str, dict[str, Any]], side: float) -> None:
    low, high = each.places.min(axis=0), each.places.max(axis=0)
    places = (each.places - (low + high) / 2) / np.maximum(high - low, 1e-9)
    classes, size = np.array(each.classes, dtype=object), np.clip(14_000 / len(places), 5, 45)
    dots: dict[str, Any] = {"s": size, "linewidths": 0, "alpha": 0.85, "rasterized": True}
    rest = places[[name not in styles for name in classes]]
    plain = NEUTRAL if len(rest) < len(places) else _COLORS[0]
    axis.scatter(rest[:, 0], rest[:, 1], color=plain, **dots)
    axis.set(xlim=(-0.56, 0.56), ylim=(-0.55, 0.55))
    taken: list[Bbox] = []
    for name, style in styles.items():
        members = places[classes == name]
        if len(members):
            axis.scatter(members[:, 0], members[:, 1], **style, **dots)
            _name_cluster(axis, as_text(name, 16), members, taken, 72 * side)


def _name_cluster(
    axis: Axes, name: str, members: NDArray[np.float32], taken: list[Bbox], panel_points: float
) -> None:
    """Write the name by the class's densest place, unless it would cover another."""
    sample = members[:: -(-len(members) // 256)]
    near = np.linalg.norm(sample[:, None] - sample, axis=2) < 0.05
    x, y = sample[near[near.sum(axis=1).argmax()]].mean(axis=0)
    width, height = np.array([0.72 * len(name) + 0.5, 1.6]) * _NAME_SIZE / panel_points
    x = np.clip(x, width / 2 - 0.55, 0.55 - width / 2)
    for shifted in y + height * np.array([1, -1, 0, 2, -2]):
        box = Bbox.from_bounds(x - width / 2, shifted - height / 2, width, height)
        if not box.count_overlaps(taken):
            taken.append(box)
            plate = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.8}
            axis.text(x, shifted, name, size=_NAME_SIZE, ha="center", va="center", bbox=plate)
            return
