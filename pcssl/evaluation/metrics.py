"""Scores of a classifier, in percent, each with its standard error over the scored clouds."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcssl.data.clouds import Indices


class Estimate(NamedTuple):
    value: float
    error: float


@dataclass(frozen=True)
class Scores:
    accuracy: Estimate
    class_accuracy: Estimate

    def to_json(self) -> dict[str, Any]:
        """Plain percentages, with the standard errors under "uncertainty"."""
        estimates = {"accuracy": self.accuracy, "class_accuracy": self.class_accuracy}
        errors = {name: estimate.error for name, estimate in estimates.items()}
        return {name: each.value for name, each in estimates.items()} | {"uncertainty": errors}


def score(truth: Indices, predicted: Indices) -> Scores:
    """Overall accuracy, and its mean over the classes that occur in `truth`."""
    correct = predicted == truth
    values, errors = np.transpose([_mean(correct[truth == label]) for label in np.unique(truth)])
    class_mean = Estimate(float(values.mean()), float(np.linalg.norm(errors) / len(errors)))
    return Scores(_mean(correct), class_mean)


def accuracy_gain(truth: Indices, predicted: Indices, baseline: Indices) -> Estimate:
    """Accuracy less the baseline's. The error is paired: both are scored on the same clouds."""
    return _mean((predicted == truth).astype(np.int64) - (baseline == truth))


def _mean(outcomes: NDArray[Any]) -> Estimate:
    error = outcomes.std() / np.sqrt(len(outcomes))
    return Estimate(100 * float(outcomes.mean()), 100 * float(error))
