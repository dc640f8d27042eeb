"""Which of a run's clouds the report shows."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pcssl.data import Clouds, DataOptions, DataSet, open_data
from pcssl.data.catalog import TEST, TRAIN, VALIDATION
from pcssl.data.clouds import UNLABELLED, Indices
from pcssl.model.pretrained import Model
from pcssl.workflows.evaluate_task import choose_clouds, open_for
from pcssl.workflows.report.runs import Run

_FEWEST_OF_A_CLASS = 10


@dataclass(frozen=True)
class Wanted:
    """What the user asked for. Without `data`, each run is shown on its own."""

    data: str | Path | None
    options: DataOptions
    split: str | None
    clouds: int


@dataclass(frozen=True)
class Shown:
    """The labels of a model with a head are numbered as its outputs."""

    clouds: Clouds
    data: DataSet
    split: str


def read_shown(run: Run, model: Model, wanted: Wanted) -> Shown:
    """For a head, clouds that it was not trained on. An encoder's test split is read on request."""
    about, stated = model.description, wanted.options.model_dump(exclude_none=True)
    own = (
        {}
        if wanted.data
        else {k: v for k, v in run.settings.items() if k in DataOptions.model_fields}
    )
    source, options = wanted.data or run.settings["data"], DataOptions(**own | stated)
    if model.network:
        was_tested = (wanted.split or run.settings.get("split", TEST)) == TEST
        opened = open_for(model, source, options, None)
        clouds, split = choose_clouds(model, opened, TEST if was_tested else VALIDATION)
        return Shown(clouds, opened.data, split)
    about.require_whole_shapes()
    data = open_data(source, options, like=about.preprocessing, trained_on=about.origin.data)
    split = wanted.split or (TRAIN if TRAIN in data.splits else data.splits[0])
    return Shown(data.read_some(split, lambda labels: spread(labels, wanted.clouds)), data, split)


def labels_in(clouds: Clouds) -> Indices:
    return np.full(len(clouds), UNLABELLED) if clouds.labels is None else clouds.labels


def spread(labels: Indices, most: int) -> Indices:
    """At most `most` sorted places, as many of each class as can be, and then unlabelled ones.

    Of very many classes the largest come first, so that each has enough to form a cluster.
    """
    generator = np.random.default_rng(0)
    order = generator.permutation(len(labels))
    values, classes, sizes = np.unique(labels[order], return_inverse=True, return_counts=True)
    by_class = np.argsort(classes, kind="stable")
    turn = np.empty(len(labels), np.int64)
    turn[by_class] = np.arange(len(labels)) - (np.cumsum(sizes) - sizes)[classes[by_class]]
    ranking = np.lexsort((generator.random(len(sizes)), -sizes, values == UNLABELLED))
    is_late = np.argsort(ranking) >= max(_FEWEST_OF_A_CLASS, most // _FEWEST_OF_A_CLASS)
    priority = np.lexsort((turn, is_late[classes], labels[order] == UNLABELLED))
    return np.sort(order[priority[:most]])
