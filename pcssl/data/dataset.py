"""The one data set type."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from pcssl.data.catalog import TEST, TRAIN, Source
from pcssl.data.clouds import UNLABELLED, Clouds, Indices, Skipped
from pcssl.data.preprocessing import Preprocessing
from pcssl.errors import PcsslError, first_few, printable

logger = logging.getLogger(__name__)

# From the labels of a split's files to the places of those to read, in ascending order.
Chooser = Callable[[Indices], Indices]


def _all(labels: Indices) -> Indices:
    return np.arange(len(labels))


def _labelled(labels: Indices) -> Indices:
    # A file of several clouds may bring labels that show only once it is read.
    known = np.flatnonzero(labels != UNLABELLED)
    return known if len(known) else _all(labels)


class DataSet:
    """Named splits, each read only on request, so that training cannot touch a test split.

    Attributes:
        splits: those that it has, of train, validation and test.
        point_class_names: those of the point field "label", where the layout has them.
        benchmark: whether the splits are a published protocol's.
        up_is_known: False if the up axis was only assumed.
        chosen: the preprocessing, but for the factors that are measured on the clouds.
        warnings: what is odd about the set and the files read so far; `read` logs and clears them.
    """

    def __init__(self, source: Source, preprocessing: Preprocessing, up_is_known: bool) -> None:
        self.source, self.chosen, self.up_is_known = source, preprocessing, up_is_known
        self.splits, self.benchmark = source.splits, source.benchmark
        # A folder's name may hold bytes that no model file could.
        self.name, self.class_names = (
            printable(source.name),
            tuple(map(printable, source.class_names)),
        )
        self.point_class_names = source.point_class_names
        self.warnings = dict.fromkeys(source.notes)

    @cached_property
    def preprocessing(self) -> Preprocessing:
        """What `read` applies. The factors that all clouds share come from the training split."""
        if not self.chosen.needs_measuring:
            return self.chosen
        split = TRAIN if TRAIN in self.splits else self.splits[0]
        return self.chosen.measured_on(self._usable(self.read_raw(split), split))

    def class_name(self, label: int) -> str | None:
        """A class that has no name goes by its number."""
        if label == UNLABELLED:
            return None
        return self.class_names[label] if self.class_names else str(label)

    def read(self, split: str, labelled: bool = False) -> Clouds:
        """Read, check, turn and scale one split, or with `labelled` only its labelled files."""
        return self.read_some(split, _labelled if labelled else _all)

    def read_some(self, split: str, choose: Chooser) -> Clouds:
        """As `read`, but only the files that `choose` picks from the split's labels."""
        return self.preprocessing.apply(self.read_checked(split, choose))

    def read_checked(self, split: str, choose: Chooser = _all) -> Clouds:
        """A split before it is turned and scaled. What was left out of it is logged."""
        clouds = self._usable(self.read_raw(split, choose), split)
        if clouds.skipped:
            logger.warning(
                f"Warning: left out {len(clouds.skipped):,} of the {split} files; `pcssl data "
                f"info` lists them.{first_few(clouds.skipped)}"
            )
        self.log_warnings()
        return clouds

    def log_warnings(self) -> None:
        if self.warnings:
            logger.warning(f"Warning: about {self.name}:{first_few(list(self.warnings))}")
            self.warnings.clear()

    def _usable(self, clouds: Clouds, split: str) -> Clouds:
        if clouds.skipped and self.source.whole:
            raise PcsslError(
                f"The {split} split of {self.name} lacks {len(clouds.skipped):,} of its files, and "
                "a benchmark is never used in part. Restore them, or download it again."
                f"{first_few(clouds.skipped)}"
            )
        if not len(clouds):
            raise nothing_usable(self.name, clouds.skipped)
        return clouds

    def read_raw(self, split: str, choose: Chooser = _all) -> Clouds:
        """What can be read of a split, however little, before it is turned and scaled."""
        if split not in self.splits:
            cure = " Use --split validation to score on held-out training clouds."
            raise PcsslError(
                f"The data set '{self.name}' has no {split} split, only: "
                f"{', '.join(self.splits)}.{cure if split == TEST else ''}"
            )
        catalog = self.source.catalog([split])
        members = np.flatnonzero(catalog.splits == split)
        if not len(members):
            raise nothing_usable(self.name, ())
        clouds, rows, warnings = catalog.load(members[choose(catalog.labels[members])])
        for name in (name for name in self.chosen.features if name not in clouds.point_fields):
            raise PcsslError(
                f"{self.name} ({self.source.layout}) has no {name}. Use data that has, or a model "
                f"and --features without {name}."
            )
        self.warnings |= dict.fromkeys(warnings)

        labels, names = catalog.labels[rows], catalog.names[rows]
        if clouds.facts is not None and not self.class_names and (labels == UNLABELLED).all():
            labels = clouds.facts["label"]
        stacked = np.flatnonzero(np.bincount(rows)[rows] > 1)
        numbers = stacked - np.searchsorted(rows, rows[stacked])
        names[stacked] = [f"{name}#{n}" for name, n in zip(names[stacked], numbers, strict=True)]
        clouds = replace(
            clouds,
            labels=labels if (labels != UNLABELLED).any() else None,
            names=names,
            groups=catalog.groups[rows],
        )
        return clouds.first_points(int(clouds.counts.max(initial=1)))


def nothing_usable(name: str, skipped: Sequence[Skipped]) -> PcsslError:
    if len(skipped) == 1:
        return PcsslError(printable(str(skipped[0])))
    return PcsslError(f"{name} has no cloud that can be used.{first_few(skipped)}")
