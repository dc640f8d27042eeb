"""Which clouds a fine-tuning run trains on, chooses its epoch on, and is scored on."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pcssl.data import Clouds
from pcssl.data.catalog import TEST, VALIDATION
from pcssl.data.joining import joined
from pcssl.data.splits import find_families, hold_out
from pcssl.errors import PcsslError, first_few, nearest_hint
from pcssl.model.description import Description
from pcssl.recipes.finetuning import FinetuneSettings
from pcssl.workflows.task_data import TaskData
from pcssl.workflows.task_labels import has_labels, numbered

HELD_OUT = "held-out"


class Parts(NamedTuple):
    """`split` says what `scored` is: test, validation, HELD_OUT or none."""

    train: Clouds
    validation: Clouds | None
    scored: Clouds | None
    split: str


def divide(
    train: Clouds, source: TaskData, model: Description, settings: FinetuneSettings
) -> Parts:
    """Set parts of `train` aside where the data has none of its own. All labels are `model`'s.

    What would be scored in the end stays out of a run with split = "validation" too.
    """
    data, validates = source.data, settings.keep == "best" or settings.validate_every is not None

    def own(split: str) -> Clouds | None:
        clouds = source.read(split) if split in data.splits else None
        if clouds is None or not has_labels(model.task, clouds, model.labelling.ignored):
            return None
        return numbered(clouds, data, model)

    validation, scored, name = own(VALIDATION), None, settings.split
    if settings.hold_out:
        train, scored = _named_part(train, settings.hold_out, data.name)
    elif name == TEST and (scored := own(TEST)) is not None:
        return _with_validation(Parts(train, validation, scored, TEST), validates, source, settings)
    elif name == TEST and validation is not None and settings.keep == "last":
        return Parts(train, validation, validation, VALIDATION)
    elif name == TEST or (name == VALIDATION and TEST not in data.splits and validation is None):
        train, scored = _random_part(train, settings, data.name)
    parts = Parts(train, validation, scored, HELD_OUT)
    parts = _with_validation(parts, validates or name == VALIDATION, source, settings)
    if name == TEST:
        return parts
    return parts._replace(scored=parts.validation if name == VALIDATION else None, split=name)


def _with_validation(
    parts: Parts, needed: bool, source: TaskData, settings: FinetuneSettings
) -> Parts:
    if needed and parts.validation is None:
        train, validation = _random_part(parts.train, settings, source.data.name)
        return parts._replace(train=train, validation=validation)
    if not needed and parts.validation is not None and source.data.benchmark:
        # As in the protocol of ShapeNetPart, the benchmark that has one.
        return parts._replace(train=joined(parts.train, parts.validation), validation=None)
    return parts


def _random_part(clouds: Clouds, settings: FinetuneSettings, data: str) -> tuple[Clouds, Clouds]:
    """A share of each class, with every scan, group and set of copies on one side."""
    families, share, strata = find_families(clouds), settings.held_out_share, clouds.labels
    if settings.task == "semseg" or strata is None:
        strata, share = np.zeros(len(clouds), np.int64), max(share, 1 / len(np.unique(families)))
    kept, held = hold_out(strata, share, settings.split_seed, families)
    if not len(held):
        what = "scans" if settings.task == "semseg" else "clouds in each class"
        raise PcsslError(
            f"{data} has too few {what} to hold some out for scoring; a group and copies count as "
            "one. Label more, or pass --split none to train on all without a score."
        )
    return clouds.select(kept), clouds.select(held)


def _named_part(clouds: Clouds, wanted: Sequence[str], data: str) -> tuple[Clouds, Clouds]:
    """A name is that of a group, a room or a file, or its end after a _ or a /."""
    files = [re.sub(r"#\d+$", "", name) for name in np.asarray(clouds.names)]
    rows_of: dict[str, list[int]] = {}
    for column in (files, np.asarray(clouds.groups)):
        for row, name in enumerate(column):
            rows_of.setdefault(name, []).append(row)
    rows_of.pop("", None)
    named: list[int] = []
    for name in wanted:
        ending = re.compile(rf"(.*[_/])?{re.escape(name)}(\.\w+)?", re.IGNORECASE)
        found = [name] if name in rows_of else list(filter(ending.fullmatch, rows_of))
        if len(found) != 1:
            raise PcsslError(
                f"--hold-out {name!r} matches {len(found) or 'none'} of the training rooms, groups "
                f"and files of {data}.{'' if found else nearest_hint(name, rows_of)} Give one "
                f"whole name, such as:{first_few(found or list(rows_of))}"
            )
        named += rows_of[found[0]]
    families = find_families(clouds)
    held = np.isin(families, families[named])
    if held.all():
        raise PcsslError(f"--hold-out leaves nothing of {data} to train on. Name fewer.")
    return clouds.select(np.flatnonzero(~held)), clouds.select(np.flatnonzero(held))
