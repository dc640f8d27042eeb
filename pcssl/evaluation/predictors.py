"""The probes' classifiers. Whatever they learn, scaling included, comes from the fitted clouds."""

from functools import partial

import numpy as np
import torch
from sklearn.preprocessing import StandardScaler

from pcssl.data.clouds import Indices
from pcssl.evaluation.fitted_head import describe_probe, uncalibrated_head
from pcssl.evaluation.logistic import fit_logistic
from pcssl.evaluation.options import FewShotOptions, KnnOptions, LinearOptions, ProbeSettings
from pcssl.evaluation.probe import Features, Predictor
from pcssl.evaluation.svm import svm_predict

_HELD_COSINES = 1 << 23


def predictor_for(settings: ProbeSettings) -> Predictor:
    if isinstance(settings, KnnOptions):
        return partial(_nearest, options=settings)
    if isinstance(settings, LinearOptions):
        return _standardized(partial(_logistic, penalty=settings.C))
    svm = partial(svm_predict, penalty=settings.C)
    return _standardized(svm) if isinstance(settings, FewShotOptions) else svm


def _standardized(predictor: Predictor) -> Predictor:
    def predict(train: Features, labels: Indices, queries: Features) -> Indices:
        scaler = StandardScaler().fit(train)
        return predictor(scaler.transform(train), labels, scaler.transform(queries))

    return predict


def _logistic(train: Features, labels: Indices, queries: Features, penalty: float) -> Indices:
    return fit_logistic(train, labels, penalty).predict(queries)


def _nearest(train: Features, labels: Indices, queries: Features, options: KnnOptions) -> Indices:
    classes, numbers = np.unique(labels, return_inverse=True)
    head = uncalibrated_head(describe_probe("knn", options, len(train)), train, numbers)
    pieces = torch.from_numpy(queries).float().split(max(1, _HELD_COSINES // len(train)))
    return np.asarray(classes[torch.cat([head(piece).argmax(dim=1) for piece in pieces]).numpy()])
