"""Opening a run's data, and settling the settings that depend on it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pcssl.data import DataOptions, DataSet, open_data
from pcssl.data.options import STORED_POINTS
from pcssl.model.description import find_model_file, read_description
from pcssl.recipes.resolve import resolve
from pcssl.recipes.settings import PretrainSettings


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
    chosen, brought = data.chosen, dict[str, Any]()
    if settings.up is None and chosen.up == "none":
        brought["up"] = chosen.up
    if settings.scale is None and chosen.scale == "keep":
        brought["scale"] = chosen.scale
    if settings.features is None and chosen.features:
        brought["features"] = chosen.features
    return (resolve(recipe, {**given, **brought}) if brought else settings), data
