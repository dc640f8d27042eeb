"""Scoring a frozen encoder on labelled clouds."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from torch import nn

from pcssl.data.dataset import Clouds, Indices
from pcssl.data.splits import hold_out
from pcssl.errors import PcsslError
from pcssl.evaluation.svm import svm_predict
from pcssl.model.inference import extract_features

VALIDATION_SHARE = 0.2


@dataclass(frozen=True)
class Probe:
    """Labelled clouds to fit a classifier on, and others to score it on."""

    fit_xyz: NDArray[np.float32]
    fit_labels: Indices
    scored_xyz: NDArray[np.float32]
    scored_labels: Indices

    @classmethod
    def between(cls, fit: Clouds, scored: Clouds, points: int) -> Self:
        """Use the first `points` of each cloud, as stored."""
        fit_labels, scored_labels = _labels(fit), _labels(scored)
        if len(np.unique(fit_labels)) < 2:
            raise PcsslError("The training clouds are all of one class. An SVM needs two or more.")
        if not len(scored):
            raise PcsslError("No class has enough clouds to hold some out. Label more clouds.")
        return cls(fit.xyz[:, :points], fit_labels, scored.xyz[:, :points], scored_labels)

    @classmethod
    def within(cls, train: Clouds, points: int, seed: int, share: float = VALIDATION_SHARE) -> Self:
        """Score on a stratified `share` of `train`, and fit on the rest."""
        kept, held = hold_out(_labels(train), share, seed)
        return cls.between(train.select(kept), train.select(held), points)

    def predict(self, encoder: nn.Module) -> Indices:
        """The SVM's class for each scored cloud."""
        known = extract_features(encoder, self.fit_xyz)
        return svm_predict(known, self.fit_labels, extract_features(encoder, self.scored_xyz))


def _labels(clouds: Clouds) -> Indices:
    if clouds.labels is None:
        raise PcsslError(
            "These clouds have no labels, and an SVM needs them. Pass a labelled data set."
        )
    return clouds.labels
