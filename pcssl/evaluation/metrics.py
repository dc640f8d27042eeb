"""Scores of a classifier, in percent, each with its standard error over the scored clouds."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcssl.data.clouds import Indices


class Estimate(NamedTuple):
    """The error is None where one room or shape is all there is to go by."""

    value: float
    error: float | None


@dataclass(frozen=True)
class Scores:
    """Attributes:
    estimates: by name. They can be read as attributes too: `scores.accuracy`.
    table: a row for each class or category, with its "name" first.
    confusion: counts by true class, then by predicted class.
    """

    estimates: dict[str, Estimate]
    table: list[dict[str, Any]] = field(default_factory=list)
    confusion: Indices | None = None

    def __getattr__(self, name: str) -> Estimate:
        try:
            estimate: Estimate = vars(self)["estimates"][name]
        except KeyError:
            raise AttributeError(name) from None
        return estimate

    def to_json(self) -> dict[str, Any]:
        """Plain percentages, with the standard errors under "uncertainty"."""
        fields: dict[str, Any] = {name: each.value for name, each in self.estimates.items()}
        fields["uncertainty"] = {name: each.error for name, each in self.estimates.items()}
        if self.table:
            fields["table"] = self.table
        if self.confusion is not None:
            fields["confusion"] = self.confusion.tolist()
        return fields


def score(truth: Indices, predicted: Indices, units: Indices | None = None) -> Scores:
    """Overall accuracy, and its mean over the classes that occur in `truth`."""
    correct = predicted == truth
    by_class = mean_percent(correct, units, strata=truth)
    return Scores({"accuracy": mean_percent(correct, units), "class_accuracy": by_class})


def score_classes(
    truth: Indices, predicted: Indices, names: tuple[str, ...], units: Indices | None = None
) -> Scores:
    """As `score`, with a row for each class that occurs, and the confusion matrix."""
    counts = confusion_matrix(truth, predicted, len(names))
    table = [
        {"name": name, "clouds": int(total), "accuracy": 100 * float(right / total)}
        for name, right, total in zip(names, counts.diagonal(), counts.sum(1), strict=True)
        if total
    ]
    return Scores(score(truth, predicted, units).estimates, table, counts)


def confusion_matrix(truth: Indices, predicted: Indices, classes: int) -> Indices:
    """Counts by true class, then by predicted class. Unlabelled items are not counted."""
    known = truth >= 0
    pairs = truth[known].astype(np.int64) * classes + predicted[known]
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def accuracy_gain(
    truth: Indices, predicted: Indices, baseline: Indices, units: Indices | None = None
) -> Estimate:
    """Accuracy less the baseline's. The error is paired: both are scored on the same clouds."""
    return mean_percent((predicted == truth).astype(np.int64) - (baseline == truth), units)


def mean_percent(
    outcomes: NDArray[Any], units: Indices | None = None, strata: Indices | None = None
) -> Estimate:
    """The mean, or the mean of the means of the `strata`.

    Outcomes of one unit (a group, an episode, the repeats of a cloud) are not independent, so
    their deviations are added before they are squared.
    """
    strata = np.zeros(len(outcomes), np.int64) if strata is None else strata
    _, stratum, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    means = np.bincount(stratum, outcomes) / sizes
    deviations = (outcomes - means[stratum]) / (sizes[stratum] * len(sizes))
    if units is not None:
        deviations = np.bincount(np.unique(units, return_inverse=True)[1], deviations)
    error = 100 * float(np.linalg.norm(deviations)) if len(deviations) > 1 else None
    return Estimate(100 * float(means.mean()), error)
