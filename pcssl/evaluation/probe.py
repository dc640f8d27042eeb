"""Which labelled clouds a frozen encoder's classifier is fitted on, and which it is scored on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from torch import nn

from pcssl.data.clouds import Clouds, Indices
from pcssl.data.splits import assign_folds, find_families, hold_out
from pcssl.errors import PcsslError, printable
from pcssl.evaluation.svm import svm_predict
from pcssl.model.inference import encode_clouds

VALIDATION_SHARE = 0.2
_DEFAULT_FOLDS = 3, 5  # the least and the most

Features = NDArray[np.float32]
# From features, their labels and the queries' features to the queries' classes.
Predictor = Callable[[Features, Indices, Features], Indices]


class Trial(NamedTuple):
    """One fit of a classifier: rows of the probe's `fit` clouds, and of its `scored` ones."""

    fit: Indices
    scored: Indices


@dataclass(frozen=True)
class Probe:
    """Trials on clouds that are encoded once. In cross-validation, `scored` is `fit`.

    `units` has a number for each prediction, shared by those that are not independent.
    """

    fit: Clouds
    scored: Clouds
    trials: Sequence[Trial]
    units: Indices

    @classmethod
    def between(cls, fit: Clouds, scored: Clouds, points: int) -> Self:
        """Use the first `points` of each labelled cloud."""
        fit, scored = _labelled(fit), _labelled(scored)
        if len(np.unique(labels_of(fit))) < 2:
            raise PcsslError("The training clouds are all of one class. A probe needs two or more.")
        if not len(scored):
            raise PcsslError("No class has enough clouds to hold some out. Label more clouds.")
        trial = Trial(np.arange(len(fit)), np.arange(len(scored)))
        units = find_families(scored)
        return cls(fit.first_points(points), scored.first_points(points), [trial], units)

    @classmethod
    def within(cls, train: Clouds, points: int, seed: int, share: float = VALIDATION_SHARE) -> Self:
        """Score on a stratified `share` of `train`, and fit on the rest."""
        train = _labelled(train)
        kept, held = hold_out(labels_of(train), share, seed, find_families(train))
        return cls.between(train.select(kept), train.select(held), points)

    @classmethod
    def across_folds(
        cls,
        train: Clouds,
        names: Sequence[str],
        points: int,
        seed: int,
        folds: int | None,
        repeats: int,
    ) -> Self:
        """Score each labelled cloud once in each repeat, never beside its group or a copy of it."""
        whole = cls.between(train, train, points)
        labels, families = labels_of(whole.fit), whole.units
        folds = _fold_count(labels, families, names, folds)
        trials = []
        for repeat in range(repeats):
            fold_of = assign_folds(labels, folds, seed * repeats + repeat, families)
            for held in (fold_of == fold for fold in range(folds)):
                trials.append(Trial(np.flatnonzero(~held), np.flatnonzero(held)))
        if any(len(np.unique(labels[trial.fit])) < 2 for trial in trials):
            raise PcsslError("One fold holds all classes but one. Label clouds of more groups.")
        units = np.concatenate([families[trial.scored] for trial in trials])
        return cls(whole.fit, whole.fit, trials, units)

    @property
    def scored_labels(self) -> Indices:
        """The truth of each prediction."""
        return np.concatenate([labels_of(self.scored)[trial.scored] for trial in self.trials])

    def predict(self, encoder: nn.Module, predictor: Predictor = svm_predict) -> Indices:
        """The classes of the scored clouds of each trial, one trial after another."""
        return self.classify(*self.encode(encoder), predictor)

    def encode(self, encoder: nn.Module) -> tuple[Features, Features]:
        """The features of the `fit` clouds, and of the `scored` ones."""
        known = encode_clouds(encoder, self.fit)
        unknown = known if self.scored is self.fit else encode_clouds(encoder, self.scored)
        if not (np.isfinite(known).all() and np.isfinite(unknown).all()):
            raise PcsslError(
                "The encoder gave NaN or infinite features. Check that the clouds are scaled to "
                "about the unit sphere, or train with a lower optimizer.lr."
            )
        return known, unknown

    def classify(self, known: Features, unknown: Features, predictor: Predictor) -> Indices:
        labels = labels_of(self.fit)
        return np.concatenate(
            [predictor(known[fit], labels[fit], unknown[scored]) for fit, scored in self.trials]
        )


def _fold_count(labels: Indices, families: Indices, names: Sequence[str], folds: int | None) -> int:
    classes, members = np.unique(np.unique([labels, families], axis=1)[0], return_counts=True)
    folds = folds or int(np.clip(members.min(), *_DEFAULT_FOLDS))
    if members.min() >= folds:
        return folds
    few = [
        f"{printable(names[label]) if names else label} has {count}"
        for label, count in zip(classes, members, strict=True)
        if count < folds
    ]
    cure = f"pass --folds {members.min()}" if members.min() > 1 else "leave such a class unlabelled"
    raise PcsslError(
        f"Too few labels for {folds} folds: each class needs {folds} clouds, but "
        f"{', '.join(few[:5])}{' and so on' * (len(few) > 5)}; a group and copies count as one. "
        f"Label more clouds, or {cure}."
    )


def _labelled(clouds: Clouds) -> Clouds:
    labels_of(clouds)
    return clouds.labelled()


def labels_of(clouds: Clouds) -> Indices:
    if clouds.labels is None:
        raise PcsslError(
            "These clouds have no labels, and a probe needs them. Put the files in a folder for "
            "each class, or pass --labels a table."
        )
    return clouds.labels
