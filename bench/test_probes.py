"""The SVM beside scikit-learn's, and what bfloat16 training does to its score."""

import time
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
from sklearn.svm import SVC

import pcssl
from bench.contest import Measurement
from bench.targets import Check
from pcssl.data import open_data
from pcssl.evaluation.metrics import accuracy_gain
from pcssl.evaluation.svm import svm_predict
from pcssl.model.inference import encode_clouds


class Problem(NamedTuple):
    train: np.ndarray
    labels: np.ndarray
    queries: np.ndarray
    truth: np.ndarray


@pytest.fixture(scope="module")
def problem_of(materials):
    """The features of the DGCNN that was pre-trained in a precision, at its own 128 points."""

    @cache
    def encode(precision):
        encoder = pcssl.load(materials.pretrained(precision), "cpu").encoder
        data = open_data(materials.modelnet(), progress=False)
        train, test = (data.read(split).first_points(128) for split in ("train", "test"))
        known, unknown = (encode_clouds(encoder, clouds) for clouds in (train, test))
        return Problem(known, train.labels, unknown, test.labels)

    return encode


def test_svm_against_svc(benchmark, results, materials, problem_of):
    train, labels, queries, _ = problem_of("float32")
    ours = []

    def timed(predict):
        start = time.perf_counter()
        return predict(train, labels, queries), time.perf_counter() - start

    ours.append(timed(svm_predict))
    expected, peer = timed(lambda x, y, q: SVC(kernel="linear", C=0.1).fit(x, y).predict(q))
    benchmark.pedantic(lambda: ours.append(timed(svm_predict)), rounds=2)
    seconds = float(np.median([each for _, each in ours]))
    name = f"svm, {materials.modelnet_name}, {len(train):,}x{train.shape[1]:,}"
    results.add_contest(name, {"pcssl": Measurement(seconds), "SVC": Measurement(peer)})
    differing = (ours[0][0] != expected).sum()
    results.checks += [
        Check("svm", name, peer / seconds),
        Check("svm predictions", name, differing),
    ]


def test_score_in_bfloat16(results, materials, problem_of):
    problems = [problem_of(precision) for precision in ("float32", "bfloat16")]
    exact, rounded = (svm_predict(*problem[:3]) for problem in problems)
    truth, name = problems[0].truth, f"SVM on {materials.modelnet_name}, an epoch at 128 points"
    gain = accuracy_gain(truth, rounded, exact)
    scores = (f"{(predicted == truth).mean():.1%}" for predicted in (exact, rounded))
    results.add_row("rounded", name, *scores, f"{gain.value:+.1f} ± {gain.error:.1f}")
    results.checks.append(Check("bfloat16 score", name, abs(gain.value) / (gain.error or 1)))
