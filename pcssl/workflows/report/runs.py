"""What a run's folder, or a model file, says without its data."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pcssl.errors import PcsslError, printable
from pcssl.files import read_text
from pcssl.model.description import Description, find_model_file, read_description
from pcssl.recipes.recipe import read_recipe
from pcssl.training.metrics_log import read_records
from pcssl.workflows.evaluate_task import folds_of
from pcssl.workflows.run_folder import RunFolder

MOST_RUNS = 24
_SCORES_VERSION = 1


@dataclass(frozen=True)
class Run:
    """Attributes:
    settings: those of config.toml, or what a model file knows of them.
    scores: the content of scores.json, if there is one.
    model, description: None if it has saved none. A run that diverged has its last good one.
    """

    name: str
    settings: Mapping[str, Any]
    records: Sequence[Mapping[str, float]]
    scores: Mapping[str, Any]
    model: Path | None
    description: Description | None
    is_finished: bool = True

    @property
    def task(self) -> str:
        return str(
            self.description.task if self.description else self.settings.get("task", "pretrain")
        )

    def last(self, key: str) -> float | None:
        return next((row[key] for row in reversed(self.records) if key in row), None)


def read_runs(given: Sequence[str | Path]) -> list[Run]:
    """Each once, in order. A six-fold run is followed by its folds."""
    paths = [Path(each).expanduser() for each in given]
    paths = [each for path in paths for each in (path, *folds_of(path))]
    paths = list({path.resolve(): path for path in paths}.values())
    if not 1 <= len(paths) <= MOST_RUNS:
        raise PcsslError(f"A report takes 1 to {MOST_RUNS} runs, not {len(paths)}.")
    names = short_names(str(path.resolve()) for path in paths)
    return [_read_run(path, names[str(path.resolve())]) for path in paths]


def short_names(paths: Iterable[str]) -> dict[str, str]:
    """The shortest end of each path that tells it from the others. A page holds no more of it."""
    parts = {path: Path(path).parts for path in paths}

    def name(own: tuple[str, ...]) -> str:
        others = [each for each in parts.values() if each != own]
        lengths = (n for n in range(1, len(own)) if all(o[-n:] != own[-n:] for o in others))
        return printable("/".join(own[-next(lengths, len(own) - 1) :]))

    return {path: name(own) for path, own in parts.items()}


def _read_run(path: Path, name: str) -> Run:
    folder = RunFolder(path)
    if not folder.config.is_file():
        if path.is_dir() and not folder.model.exists():
            inner = next(path.glob(f"*/{folder.config.name}"), None)
            hint = f" For the runs within it, pass {path}/*." if inner else ""
            raise PcsslError(f"{path} is not a run's folder: it has no {folder.config.name}.{hint}")
        model = find_model_file(path)
        about = read_description(model)
        known = about.model_dump(mode="json", include={"encoder", "method"}, exclude_none=True)
        return Run(name, about.origin.settings | known, [], {}, model, about)
    settings, records = read_recipe(folder.config).common, read_records(folder.metrics)
    if not {"encoder", "data", "epochs"} <= settings.keys():
        raise PcsslError(f"{folder.config} was not written by pcssl. Pass the folder of a run.")
    saved = next((file for file in (folder.model, folder.last_good) if file.exists()), None)
    description = read_description(saved) if saved else None
    return Run(name, settings, records, _scores(folder), saved, description, folder.is_finished)


def _scores(folder: RunFolder) -> dict[str, Any]:
    if not folder.scores.exists():
        return {}
    try:
        scores = dict(json.loads(read_text(folder.scores)))
        version = scores["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise PcsslError(
            f"{folder.scores} is damaged. Delete it; `pcssl evaluate` scores the run again."
        ) from error
    if version != _SCORES_VERSION:
        raise PcsslError(
            f"{folder.scores} has format {version}, and this pcssl reads format "
            f"{_SCORES_VERSION}. Upgrade pcssl."
        )
    return scores
