"""One cloud with y up, drawn standing on a floor."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import NDArray

_HEADING = np.radians(35)
_MOST_DRAWN = 20_000


class Panel(NamedTuple):
    """(N, 3) points, and their colours from 0 to 1; without any, they are coloured by height."""

    xyz: NDArray[np.float32]
    colors: NDArray[np.float32] | None = None


def _camera(tilt: float) -> NDArray[np.float64]:
    """From a cloud's axes to right, up and towards the viewer."""
    (cos, sin), (along, across) = ((np.cos(a), np.sin(a)) for a in (np.radians(tilt), _HEADING))
    tilted = np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
    return np.asarray(tilted @ [[along, 0, across], [0, 1, 0], [-across, 0, along]])


def draw_cloud(
    axis: Axes, panel: Panel, reach: float | None = None, tilt: float = 20, dot: float = 3
) -> None:
    """Seen from `tilt` degrees above. With a `reach`, that radius fills the axes, over a grid."""
    drawn = np.random.default_rng(0).permutation(len(panel.xyz))[:_MOST_DRAWN]
    xyz = panel.xyz[drawn] - (panel.xyz.min(axis=0) + panel.xyz.max(axis=0)) / 2
    xyz, camera = xyz / (reach or 1), _camera(tilt)
    floor = xyz[:, 1].min()
    seen, shadow = xyz @ camera.T, (xyz * [1, 0, 1] + [0, floor, 0]) @ camera.T
    dots: dict[str, Any] = {"linewidths": 0, "rasterized": True}
    # Beside coloured classes, a shadow would look like one more.
    if reach or panel.colors is None:
        axis.scatter(shadow[:, 0], shadow[:, 1], s=dot + 1, color="0.9", **dots)

    by_height = colormaps["viridis"](0.9 * (xyz[:, 1] - floor) / (np.ptp(xyz[:, 1]) or 1))
    colors = by_height if panel.colors is None else np.clip(panel.colors[drawn], 0, 1)
    order = np.argsort(seen[:, 2])
    axis.scatter(seen[order, 0], seen[order, 1], s=dot, c=colors[order], **dots)
    if reach:
        ticks = np.linspace(-0.8, 0.8, 5)
        lines = [[(t, floor, -0.8), (t, floor, 0.8)] for t in ticks]
        lines += [[(-0.8, floor, t), (0.8, floor, t)] for t in ticks]
        grid = list(np.array(lines) @ camera[:2].T)
        axis.add_collection(LineCollection(grid, colors="0.75", linewidths=0.6, zorder=0))
        axis.set(xlim=(-1.2, 1.2), ylim=(-1.25, 1.15))
    axis.set_aspect("equal", adjustable="box" if reach else "datalim")
    axis.set(xticks=[], yticks=[])
    axis.spines[:].set_visible(False)


def dot_for(points: int, inches: float) -> float:
    """The area of a dot, so that a surface of `points` looks about closed in a panel so wide."""
    return float(np.clip(1500 * inches**2 / min(points, _MOST_DRAWN), 1, 12))
