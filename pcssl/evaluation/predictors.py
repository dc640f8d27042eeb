"""The probes' classifiers. Whatever they learn, scaling included, comes from the fitted clouds."""

from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from pcssl.data.clouds import Indices
from pcssl.evaluation.options import FewShotOptions, KnnOptions, LinearOptions, ProbeSettings
from pcssl.evaluation.probe import Features, Predictor
from pcssl.evaluation.svm import svm_predict

_MOST_ITERATIONS = 2000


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


def fit_logistic(train: Features, labels: Indices, penalty: float) -> LogisticRegression:
    return LogisticRegression(C=penalty, max_iter=_MOST_ITERATIONS).fit(train, labels)


def _logistic(train: Features, labels: Indices, queries: Features, penalty: float) -> Indices:
    return np.asarray(fit_logistic(train, labels, penalty).predict(queries))


def _nearest(train: Features, labels: Indices, queries: Features, options: KnnOptions) -> Indices:
    """Each neighbour votes with exp(cosine / temperature).

    Pooled features all point much the same way, so they are centred first.
    """
    voters = KNeighborsClassifier(
        min(options.neighbors, len(train)),
        metric="cosine",
        weights=lambda distances: np.exp(-distances.astype(np.float64) / options.temperature),
    )
    centre = train.mean(axis=0)
    return np.asarray(voters.fit(train - centre, labels).predict(queries - centre))
