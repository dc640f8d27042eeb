"""Which clouds a probe is fitted on, and which it is scored on."""

import logging
from typing import NamedTuple

import numpy as np

from pcssl.data import Clouds, DataSet
from pcssl.data.catalog import TEST, TRAIN, VALIDATION
from pcssl.data.clouds import Skipped
from pcssl.errors import PcsslError
from pcssl.evaluation.options import FewShotOptions, ProbeSettings
from pcssl.evaluation.probe import Probe
from pcssl.workflows.seen import Keys, find_seen

logger = logging.getLogger(__name__)

CROSS_VALIDATION = "cross-validation"


class ProbeData(NamedTuple):
    """`split` is what is scored: test, validation or CROSS_VALIDATION."""

    probe: Probe
    split: str
    skipped: tuple[Skipped, ...]


def choose_probe(
    data: DataSet, split: str, points: int, seed: int, settings: ProbeSettings, seen: Keys
) -> ProbeData:
    """The probe's trials, which score none of the clouds that the encoder has `seen` labelled."""
    chosen = _divide(data, split, points, seed, settings)
    known = find_seen(chosen.probe.scored, data, chosen.split, seen)
    if known.any():
        raise PcsslError(
            f"The model was trained on the labels of {known.sum():,} of the "
            f"{len(known):,} clouds that would be scored ({chosen.split}). Use `pcssl evaluate "
            "classify`, other data, or the encoder that it started from."
        )
    return chosen


def _divide(
    data: DataSet, split: str, points: int, seed: int, settings: ProbeSettings
) -> ProbeData:
    """A benchmark follows its protocol. Other data is scored on what it has labels for."""
    train = data.read(TRAIN, labelled=True)
    if data.benchmark and split == VALIDATION:
        return ProbeData(Probe.within(train, points, seed), split, train.skipped)
    choices = [name for name in dict.fromkeys((split, VALIDATION)) if name in data.splits]
    for name in [TEST] if data.benchmark else choices:
        scored = data.read(name, labelled=True)
        if data.benchmark and scored.skipped:
            raise PcsslError(
                f"{len(scored.skipped):,} test files of {data.name} cannot be read, and a "
                "benchmark is never scored on a part. Restore them, or download it again."
            )
        if data.benchmark or scored.labels is not None:
            skipped = train.skipped + scored.skipped
            scored = scored if data.benchmark else _without_copies(scored, train, name)
            points = min([points, *(c.points for c in (train, scored) if c.facts is None)])
            return ProbeData(Probe.between(train, scored, points), name, skipped)
    if isinstance(settings, FewShotOptions):
        return ProbeData(Probe.within(train, points, seed), "a held-out fifth", train.skipped)
    names = data.class_names
    probe = Probe.across_folds(train, names, points, seed, settings.folds, settings.repeats)
    logger.info(f"No labelled {split} split: scoring by cross-validation.")
    return ProbeData(probe, CROSS_VALIDATION, train.skipped)


def _without_copies(scored: Clouds, fit: Clouds, split: str) -> Clouds:
    """A shape that the classifier was fitted on says nothing of new ones."""
    if scored.facts is None or fit.facts is None:
        return scored
    fresh = np.flatnonzero(~np.isin(scored.facts["digest"], fit.facts["digest"]))
    if not len(fresh):
        raise PcsslError(f"Every {split} shape is a copy of a training one. Hold out other shapes.")
    if len(fresh) < len(scored):
        logger.warning(
            f"Warning: {len(scored) - len(fresh):,} {split} shapes are copies of training ones, "
            "and are not scored. `pcssl data info` lists them."
        )
    return scored.select(fresh)
