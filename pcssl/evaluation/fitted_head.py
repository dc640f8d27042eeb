"""A probe's classifier as a head to keep, with probabilities calibrated on the fitted clouds."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from sklearn.preprocessing import StandardScaler, normalize

from pcssl.data.clouds import Indices
from pcssl.data.splits import assign_folds
from pcssl.errors import PcsslError
from pcssl.evaluation.logistic import fit_logistic
from pcssl.evaluation.options import ProbeSettings
from pcssl.evaluation.probe import Features
from pcssl.evaluation.svm import fit_svm
from pcssl.model.description import SavedProbe
from pcssl.model.probe_heads import ProbeHead, create_head

_FOLDS = 5
# One number is calibrated, so further folds would only cost time.
_ENOUGH_HELD_OUT = 1000
_LOG_SHARPNESS = -5.0, 8.0


def describe_probe(name: str, settings: ProbeSettings, clouds: int) -> SavedProbe:
    own = settings.model_dump(include={"C", "neighbors", "temperature"})
    return SavedProbe.model_validate({"name": name, "settings": own, "clouds": clouds})


def fit_head(
    probe: SavedProbe, features: Features, labels: Indices, families: Indices, seed: int
) -> ProbeHead:
    """Fit on (S, F) features whose labels are all of 0 to K - 1.

    The sharpness is that which makes the labels of held-out folds most likely. As in Platt's
    scaling, n labels are trusted up to (n + 1) / (n + 2), so that a few cannot give certainty.
    """
    classes, scores, truths = int(labels.max()) + 1, [], list[int]()
    for held in _held_out(labels, families, seed):
        head = uncalibrated_head(probe, features[~held], labels[~held])
        scores.append(head.scores(torch.from_numpy(features[held]) - head.centre))
        truths += labels[held].tolist()
        if len(truths) >= _ENOUGH_HELD_OUT:
            break
    if not truths:
        raise PcsslError(
            "With one labelled cloud or group of each class, nothing is left to calibrate the "
            "saved model's probabilities on. Label more clouds, or leave out --save."
        )
    head, unseen = uncalibrated_head(probe, features, labels), torch.cat(scores)
    doubt = classes / (classes - 1) / (len(truths) + 2)

    def loss(log_sharpness: float) -> float:
        head.sharpness.fill_(np.exp(log_sharpness))
        logits, truth = head.logits(unseen), torch.tensor(truths)
        return float(torch.nn.functional.cross_entropy(logits, truth, label_smoothing=doubt))

    head.sharpness.fill_(np.exp(minimize_scalar(loss, bounds=_LOG_SHARPNESS).x))
    return head


def _held_out(labels: Indices, families: Indices, seed: int) -> Iterator[NDArray[np.bool_]]:
    """Folds, without the families that hold all of a class."""
    fold_of = assign_folds(labels, _FOLDS, seed, families)
    for held in (fold_of == fold for fold in range(_FOLDS)):
        held &= ~np.isin(families, families[~np.isin(labels, labels[~held])])
        if held.any():
            yield held


def uncalibrated_head(probe: SavedProbe, features: Features, labels: Indices) -> ProbeHead:
    classes = int(labels.max()) + 1
    head = create_head(probe.model_copy(update={"clouds": len(labels)}), features.shape[1], classes)
    centre = features.mean(axis=0)
    state: dict[str, Any] = {"centre": centre, "sharpness": 1.0}
    if probe.name == "knn":
        # Pooled features all point much the same way, so cosines are taken about their centre.
        state |= {"examples": normalize(features - centre), "labels": labels}
    else:
        planes, offsets = _planes(probe, features, labels)
        state |= {"planes": planes, "offsets": offsets + planes @ centre}
    head.load_state_dict({name: torch.tensor(values) for name, values in state.items()})
    return head


def _planes(
    probe: SavedProbe, features: Features, labels: Indices
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The weights and intercepts, with any standardisation folded in."""
    penalty = probe.settings["C"]
    if probe.name == "svm":
        svm = fit_svm(features, labels, penalty)
        return svm.weights, svm.intercepts
    scaler = StandardScaler().fit(features)
    fit = fit_logistic if probe.name == "linear" else fit_svm
    fitted = fit(scaler.transform(features), labels, penalty)
    planes = fitted.weights / scaler.scale_
    return planes, fitted.intercepts - planes @ scaler.mean_
