"""Scoring a frozen encoder on labelled clouds."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import nn

from pcssl.data.clouds import Clouds, Indices
from pcssl.data.splits import assign_folds, find_families, hold_out
from pcssl.errors import PcsslError
from pcssl.evaluation.svm import svm_predict
from pcssl.model.inference import encode_clouds

VALIDATION_SHARE = 0.2
FOLDS = 5


@dataclass(frozen=True)
class Probe:
    """Labelled clouds to fit a classifier on, and others to score it on.

    With `folds`, the two are the same clouds, and each is scored by a classifier fitted on the
    other folds.
    """

    fit: Clouds
    scored: Clouds
    folds: Indices | None = None

    @classmethod
    def between(cls, fit: Clouds, scored: Clouds, points: int) -> Self:
        """Use the first `points` of each labelled cloud."""
        fit, scored = _labelled(fit), _labelled(scored)
        if len(np.unique(_labels(fit))) < 2:
            raise PcsslError("The training clouds are all of one class. An SVM needs two or more.")
        if not len(scored):
            raise PcsslError("No class has enough clouds to hold some out. Label more clouds.")
        return cls(fit.first_points(points), scored.first_points(points))

    @classmethod
    def within(cls, train: Clouds, points: int, seed: int, share: float = VALIDATION_SHARE) -> Self:
        """Score on a stratified `share` of `train`, and fit on the rest."""
        train = _labelled(train)
        kept, held = hold_out(_labels(train), share, seed, find_families(train))
        return cls.between(train.select(kept), train.select(held), points)

    @classmethod
    def across_folds(cls, train: Clouds, points: int, seed: int) -> Self:
        """Score every labelled cloud once, never beside its group or a copy of it."""
        clouds = cls.between(train, train, points).fit
        labels = _labels(clouds)
        folds = assign_folds(labels, FOLDS, seed, find_families(clouds))
        spread = [len(np.unique(folds[labels == label])) > 1 for label in np.unique(labels)]
        if sum(spread) < 2:
            raise PcsslError(
                "Too few labels to score: two classes each need two or more clouds that are not "
                "of one group or copies of one shape. Label more clouds."
            )
        if any(len(np.unique(labels[folds != fold])) < 2 for fold in np.unique(folds)):
            raise PcsslError("One fold holds all classes but one. Label clouds of more groups.")
        return cls(clouds, clouds, folds)

    @property
    def scored_labels(self) -> Indices:
        return _labels(self.scored)

    def predict(self, encoder: nn.Module) -> Indices:
        """The SVM's class for each scored cloud."""
        known, labels = encode_clouds(encoder, self.fit), _labels(self.fit)
        if self.folds is None:
            return svm_predict(known, labels, encode_clouds(encoder, self.scored))
        predicted = np.empty_like(labels)
        for held in (self.folds == fold for fold in np.unique(self.folds)):
            predicted[held] = svm_predict(known[~held], labels[~held], known[held])
        return predicted


def _labelled(clouds: Clouds) -> Clouds:
    _labels(clouds)
    return clouds.labelled()


def _labels(clouds: Clouds) -> Indices:
    if clouds.labels is None:
        raise PcsslError(
            "These clouds have no labels, and an SVM needs them. Put the files in a folder for "
            "each class, or pass --labels a table."
        )
    return clouds.labels
