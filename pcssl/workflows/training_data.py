"""Opening a run's data, and settling the settings that depend on it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pcssl.data import Clouds, DataOptions, DataSet, open_data
from pcssl.data.clouds import UNLABELLED
from pcssl.data.joining import joined
from pcssl.data.options import STORED_POINTS
from pcssl.model.description import find_model_file, read_description
from pcssl.recipes.resolve import resolve
from pcssl.recipes.settings import PretrainSettings


class _WithExtraData(DataSet):
    """A data set whose clouds are followed by those of others, without their labels."""

    def __init__(self, main: DataSet, others: Sequence[DataSet]) -> None:
        super().__init__(main.source, main.preprocessing, main.up_is_known)
        self.name = " + ".join(each.name for each in (main, *others))
        self._main, self._others = main, others

    def read(self, split: str, labelled: bool = False) -> Clouds:
        clouds = self._main.read(split, labelled)
        for other in self._others:
            more = other.read(split)
            first = replace(
                clouds,
                point_fields={name: clouds.point_fields[name] for name in clouds.features},
                facts=None if more.facts is None else clouds.facts,
                skipped=clouds.skipped + more.skipped,
            )
            clouds = joined(first, replace(more, labels=np.full(len(more), UNLABELLED)))
        return clouds


def open_for_training(
    recipe: str | Path | None, given: Mapping[str, Any], progress: bool
) -> tuple[PretrainSettings, DataSet]:
    """A packed file or the starting model may bring an up axis, a scale and features."""
    settings = resolve(recipe, given)
    start = read_description(find_model_file(settings.init)) if settings.init else None
    data = open_data(
        settings.data,
        DataOptions(**settings.model_dump(include=set(DataOptions.model_fields))),
        like=start.preprocessing if start else None,
        trained_on=start.origin.data if start else None,
        points=max(STORED_POINTS, settings.points),
        progress=progress,
    )
    if settings.extra_data:
        like, points = data.preprocessing, data.chosen.points
        others = [
            open_data(s, like=like, points=points, progress=progress) for s in settings.extra_data
        ]
        data = _WithExtraData(data, others)
    chosen, brought = data.chosen, dict[str, Any]()
    if settings.up is None and chosen.up == "none":
        brought["up"] = chosen.up
    if settings.scale is None and chosen.scale == "keep":
        brought["scale"] = chosen.scale
    if settings.features is None and chosen.features:
        brought["features"] = chosen.features
    return (resolve(recipe, {**given, **brought}) if brought else settings), data
