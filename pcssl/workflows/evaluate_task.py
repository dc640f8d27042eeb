"""Scoring a fine-tuned model on clouds that it was not trained on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcssl.data import DEMO, Clouds, DataOptions
from pcssl.data.catalog import TEST, TRAIN, VALIDATION
from pcssl.errors import PcsslError
from pcssl.model.description import MODEL_FILE
from pcssl.model.file import load
from pcssl.model.pretrained import Model
from pcssl.workflows.checks import check_encoder_input, check_features
from pcssl.workflows.seen import cloud_keys, unseen
from pcssl.workflows.task_data import TaskData, open_task_data
from pcssl.workflows.task_labels import has_labels, numbered, require_labels
from pcssl.workflows.task_result import TaskResult, pool, score_model
from pcssl.workflows.task_splits import HELD_OUT


class _Job(NamedTuple):
    model: Model
    clouds: Clouds
    source: TaskData
    split: str


def evaluate_task(
    task: str,
    model: str | Path | Sequence[str | Path],
    data: str | Path = DEMO,
    options: DataOptions | None = None,
    *,
    split: str = TEST,
    points: int | None = None,
    ignore: Sequence[int] = (),
    block_size: float | None = None,
    device: str = "auto",
) -> TaskResult:
    """Score a classifier or a segmenter, as `pcssl evaluate classify|partseg|semseg` does.

    Args:
        task: classify, partseg or semseg.
        model: a run folder or a model file. For semseg, several or a six-fold run are pooled.
        data: labelled data. Without the split, all that the model has not seen is scored.
        options: how to read it. What they leave open follows the model.
        split: "test", or "validation", with which the test split is never read.
        points: in one pass through the network; by default as in training.
        ignore: point labels that mean "no label", beside those that the model knows.
        block_size: the side of a block in the units of the scans; by default as in training.
        device: auto, cpu, cuda or cuda:N.

    Raises:
        PcsslError: if the model or the data cannot be read, or do not fit each other.
    """
    if split not in (TEST, VALIDATION):
        raise PcsslError(f"Unknown split '{split}'. Use test or validation.")
    given = [model] if isinstance(model, str | Path) else model
    paths = [fold for each in given for fold in folds_of(Path(each).expanduser())]
    if len(paths) != 1 and (task != "semseg" or not paths):
        raise PcsslError(f"evaluate {task} takes one model, not {len(paths)}.")
    jobs = []
    for path in paths:
        loaded = _adapted(load(path, device), task, path, points, ignore)
        source = open_for(loaded, data, options or DataOptions(), block_size)
        clouds, name = choose_clouds(loaded, source, split)
        check_encoder_input(loaded.encoder, clouds, loaded.description.preprocessing.points)
        jobs.append(_Job(loaded, clouds, source, name))
    if len(jobs) == 1:
        return score_model(*jobs[0])
    keys = np.concatenate([np.unique(cloud_keys(j.clouds, j.source.data)[:, 1]) for j in jobs])
    if len(np.unique(keys)) < len(keys):
        raise PcsslError(
            "These models would be scored on the same rooms, so they are no folds to pool. Score "
            "them one by one, or train them with --six-fold."
        )
    return pool([score_model(*job) for job in jobs])


def folds_of(path: Path) -> list[Path]:
    """The runs within a six-fold run, or else the path itself."""
    folds = sorted(path.glob("area[1-6]")) if not (path / MODEL_FILE).exists() else []
    return folds or [path]


def _adapted(
    model: Model, task: str, path: Path, points: int | None, ignore: Sequence[int]
) -> Model:
    about = model.description
    if about.task == "pretrain":
        raise PcsslError(
            f"{path} is an encoder without a head, and evaluate {task} needs one. Train it with "
            f"`pcssl finetune {task} --init`, or score the encoder with `pcssl evaluate svm`."
        )
    if about.task != task:
        raise PcsslError(
            f"{path} is a model for {about.task}, not {task}. Use `pcssl evaluate {about.task}`."
        )
    ignored = (*about.labelling.ignored, *ignore)
    changes = {
        "preprocessing": about.preprocessing.model_copy(
            update={"points": points} if points else {}
        ),
        "labelling": about.labelling.model_copy(update={"ignored": ignored}),
    }
    return replace(model, description=about.model_copy(update=changes))


def open_for(
    model: Model, data: str | Path, options: DataOptions, block_size: float | None
) -> TaskData:
    """The data in the form that the model was trained on: above all, with its area held out."""
    about = model.description
    if options.features is not None:
        check_features(about.preprocessing.features, options.features)
    if options.point_labels is None:
        options = options.model_copy(update={"point_labels": about.labelling.point_labels})

    def opened(options: DataOptions) -> TaskData:
        points = about.preprocessing.points
        return open_task_data(about.task, data, options, about, points, True, block_size)

    source = opened(options)
    variants = () if options.variant else source.data.source.variants
    if about.labelling.variant in variants:
        return opened(options.model_copy(update={"variant": about.labelling.variant}))
    if variants and about.blocks and about.origin.imported_from and len(source.data.splits) > 1:
        raise PcsslError(
            "An imported model does not say which area it was trained without, and any other "
            f"would flatter it. Pass --variant one of {', '.join(variants)}."
        )
    return source


def choose_clouds(model: Model, source: TaskData, split: str) -> tuple[Clouds, str]:
    about, data = model.description, source.data
    ignored = about.labelling.ignored
    for name in dict.fromkeys((split, VALIDATION, TRAIN)):
        if name in data.splits and has_labels(about.task, clouds := source.read(name), ignored):
            if name == TRAIN and TEST in data.splits and about.origin.imported_from:
                raise PcsslError(
                    f"{data.name} has no labelled {split} split, and an imported model may have "
                    "been trained on its training split. Score it on a test split."
                )
            clouds = numbered(unseen(clouds, data, name, model.seen), data, about)
            held_out = HELD_OUT if len(model.seen) else "all clouds"
            return clouds, held_out if name == TRAIN else name
    require_labels(about.task, data, source.read(TRAIN if TRAIN in data.splits else split), ignored)
    raise AssertionError("a split without labels was accepted")
