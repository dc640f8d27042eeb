"""A picture of a few training clouds, beside the views that pre-training makes of them."""

from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from pcssl.augment.views import ViewMaker
from pcssl.data import Clouds, DataSet
from pcssl.data.catalog import TRAIN
from pcssl.data.clouds import UNLABELLED, Indices
from pcssl.data.options import FEATURE_CHANNELS
from pcssl.errors import PcsslError, printable
from pcssl.files import check_free
from pcssl.recipes.recipe import find_recipe
from pcssl.report.cloud_grid import cloud_grid
from pcssl.report.cloud_picture import Panel
from pcssl.report.style import save_figure
from pcssl.workflows.training_data import open_for_training

_FORMATS = ("png", "jpg", "jpeg", "svg", "pdf")
_COLUMNS = ("cloud", "easy view", "easy view", "hard view", "hard view")
MOST_CLOUDS = 32


class PreviewResult(NamedTuple):
    path: Path
    names: list[str]
    up: str


def preview(
    data: str | Path,
    out: str | Path | None = None,
    *,
    clouds: int = 6,
    recipe: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    force: bool = False,
    progress: bool = True,
) -> PreviewResult:
    """Draw `clouds` clouds with two easy and two hard views of each.

    Args:
        out: the picture; by default a new preview.png here.
        recipe, settings: as for `pcssl.pretrain`. The method is pointsmile unless they name one.
    """
    if not 1 <= clouds <= MOST_CLOUDS:
        raise PcsslError(f"--clouds is {clouds}. Pass a number from 1 to {MOST_CLOUDS}.")
    fresh = (Path(f"preview{'' if n == 1 else f'-{n}'}.png") for n in count(1))
    path = Path(out).expanduser() if out else next(each for each in fresh if not each.exists())
    if path.suffix[1:].lower() not in _FORMATS:
        raise PcsslError(f"{path} should end in one of .{', .'.join(_FORMATS)}.")
    check_free(path, force)
    named = recipe is not None and "method" in find_recipe(recipe).common
    given = ({} if named else {"method": "pointsmile"}) | dict(settings or {}) | {"data": data}
    resolved, data_set = open_for_training(recipe, given, progress)

    shown = _examples(data_set, clouds, resolved.seed)
    stored = torch.from_numpy(np.asarray(shown.inputs))
    views = resolved.views
    maker = ViewMaker(
        views.easy,
        views.hard_policy,
        max(resolved.points, min(shown.points, 512)),
        resolved.seed,
        features=shown.features,
    )
    indices = torch.arange(len(shown))
    easy, hard = (
        maker.inputs(stored, indices, torch.tensor(step), torch.tensor(step * len(shown)))
        for step in (0, 1)
    )
    rows = [
        [_panel(each[row].numpy(), shown) for each in (stored, *easy, *hard)] for row in indices
    ]

    names = list(np.asarray(shown.names))
    labels = [UNLABELLED] * len(shown) if shown.labels is None else shown.labels
    classes = dict(enumerate(data_set.class_names)) | {UNLABELLED: ""}
    captions = [
        f"{classes.get(label, label)}\n{printable(name)}"
        for label, name in zip(labels, names, strict=True)
    ]
    up = data_set.preprocessing.up
    advice = "The clouds should stand on the floor. If they lie on their side, pass another --up."
    if up == "none":
        advice = "The clouds have no upright, so the views turn them every way."
    figure = cloud_grid(
        f"{printable(data_set.name)}, with --up {up}\n{advice}", _COLUMNS, captions, rows
    )
    save_figure(figure, path)
    return PreviewResult(path, names, up)


def _examples(data: DataSet, count: int, seed: int) -> Clouds:
    """Of as many classes as can be. Only their files are read, with a few to spare."""

    def varied(labels: Indices, limit: int) -> Indices:
        order = np.random.default_rng(seed).permutation(len(labels))
        firsts = np.sort(np.unique(labels[order], return_index=True)[1])
        return np.sort(np.concatenate([order[firsts], np.delete(order, firsts)])[:limit])

    split = TRAIN if TRAIN in data.splits else data.splits[0]
    clouds = data.read_some(split, lambda labels: varied(labels, 4 * count))
    labels = np.zeros(len(clouds), np.int64) if clouds.labels is None else clouds.labels
    return clouds.select(varied(labels, count))


def _panel(points: Any, clouds: Clouds) -> Panel:
    if "color" not in clouds.features:
        return Panel(points[:, :3])
    start = 3 + FEATURE_CHANNELS["normals"] * ("normals" in clouds.features)
    return Panel(points[:, :3], points[:, start : start + 3])
