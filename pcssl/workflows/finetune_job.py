"""A fine-tuning run's data and settings, checked before anything is trained or written."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pcssl.data import DataOptions
from pcssl.data.catalog import TEST, TRAIN
from pcssl.errors import PcsslError
from pcssl.model.description import (
    Description,
    Labelling,
    Origin,
    find_model_file,
    read_description,
)
from pcssl.recipes.finetuning import FinetuneSettings, resolve_finetuning
from pcssl.recipes.recipe import find_recipe
from pcssl.recipes.tables import merge, nest
from pcssl.workflows.provenance import versions
from pcssl.workflows.task_data import TaskData, open_task_data
from pcssl.workflows.task_labels import find_classes, numbered
from pcssl.workflows.task_splits import Parts, divide

AREAS = tuple(f"area{number}" for number in range(1, 7))


class Job(NamedTuple):
    """The description's origin is completed by the run."""

    settings: FinetuneSettings
    source: TaskData
    parts: Parts
    description: Description


def prepare_job(
    task: str, recipe: str | Path | None, overrides: Mapping[str, Any], progress: bool
) -> Job:
    settings = resolve_finetuning(task, recipe, overrides)
    start = read_description(find_model_file(settings.init)) if settings.init else None
    source = _open(settings, start, progress)
    data, train = source.data, source.read(TRAIN)
    names, categories = find_classes(task, data, train, settings.class_names, settings.ignore)

    points = min(settings.points, train.points)
    description = Description(
        task=settings.task,
        encoder=settings.encoder,
        preprocessing=data.preprocessing.model_copy(update={"points": points}),
        blocks=source.blocks,
        class_names=names,
        categories=categories,
        labelling=Labelling(
            variant=source.variant,
            point_labels=source.options.point_labels,
            ignored=settings.ignore,
        ),
        origin=Origin(
            data=data.name,
            seed=settings.seed,
            versions=versions(),
            initialized_from=start.origin if start else None,
        ),
    )
    parts = divide(numbered(train, data, description), source, description, settings)

    channels = sum(description.inputs.values())
    brought: dict[str, Any] = {"features": data.chosen.features}
    if source.blocks is None:
        brought["scale"] = data.chosen.scale
        brought |= {"up": "none"} if data.chosen.up == "none" else {}
    elif source.blocks.room_position and settings.encoder.name == "dgcnn-semseg":
        # The first graph is of the room position, as published, unless the model knows it of xyz.
        by_position = not start or start.encoder.options.get("position_channel")
        brought["encoder.position_channel"] = channels - 3 if by_position else 0
    forced = {"points": points, "encoder.in_channels": channels}
    stated = merge(find_recipe(recipe, task).common if recipe else {}, overrides)
    if "batch_size" not in stated:
        forced["batch_size"] = max(2, min(settings.batch_size, len(parts.train)))
    settings = resolve_finetuning(task, recipe, merge(overrides, nest(forced)), brought)
    _check(settings, source, parts)
    return Job(
        settings, source, parts, description.model_copy(update={"encoder": settings.encoder})
    )


def prepare_folds(
    settings: FinetuneSettings,
    recipe: str | Path | None,
    overrides: Mapping[str, Any],
    progress: bool,
) -> list[Callable[[], Job]]:
    """A job for each area of S3DIS. Its clouds are read in its turn, so only one is in memory."""
    folds: list[Callable[[], Job]] = []
    for area in AREAS:
        data = _open(settings.model_copy(update={"variant": area}), None, progress).data
        if set(data.splits) != {TRAIN, TEST}:
            raise PcsslError(
                f"--six-fold needs all six areas of S3DIS, but {data.name} has "
                f"{'nothing but' if TEST in data.splits else 'no'} {area}. Leave it out."
            )
        own = merge(overrides, {"variant": area, "six_fold": False})
        folds.append(partial(prepare_job, settings.task, recipe, own, progress))
    return folds


def _open(settings: FinetuneSettings, start: Description | None, progress: bool) -> TaskData:
    options = DataOptions(**settings.model_dump(include=set(DataOptions.model_fields)))
    return open_task_data(
        settings.task,
        settings.data,
        options,
        start,
        settings.points,
        progress,
        settings.block_size,
        settings.room_position,
    )


def _check(settings: FinetuneSettings, source: TaskData, parts: Parts) -> None:
    if len(parts.train) < settings.batch_size:
        raise PcsslError(
            f"There are {len(parts.train)} clouds to train on, fewer than one batch of "
            f"{settings.batch_size}. Lower --batch-size (2 is the least), or label more."
        )
    if source.blocks and source.blocks.network_up == "z" and settings.views.rotation == "up":
        raise PcsslError(
            f"The model {settings.init} takes blocks with z up, and views turn about y. Pass "
            "--set views.rotation=none."
        )
