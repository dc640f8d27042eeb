from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import SVC

from pcssl.evaluation import hyperplanes, svm


def overlapping_classes(sizes, seed=0, noise=2):
    """Shuffled features, labels with gaps between them, and 300 queries."""
    generator = np.random.default_rng(seed)
    classes = generator.permutation(np.repeat(np.arange(len(sizes)), sizes))
    drawn = np.concatenate([classes, np.arange(300) % len(sizes)])
    centres = generator.normal(size=(len(sizes), 20))
    features = centres[drawn] + noise * generator.normal(size=(len(drawn), 20))
    train, queries = np.split(features.astype(np.float32), [len(classes)])
    return train, 3 * classes + 1, queries


def oracle(train, labels):
    """The papers' SVC, with its weights and intercepts positive for a pair's first class."""
    fitted = SVC(kernel="linear", C=0.1).fit(train, labels)
    sign = -1 if len(fitted.classes_) == 2 else 1
    return fitted, sign * fitted.coef_, sign * fitted.intercept_


@given(
    sizes=st.lists(st.integers(2, 40), min_size=2, max_size=7),
    group_rows=st.sampled_from([1, 30, 70, 1024]),
    tile=st.sampled_from([7, 2048]),
    threads=st.integers(1, 3),
    seed=st.integers(0, 9),
)
def test_any_grouping_gives_the_papers_svc(sizes, group_rows, tile, threads, seed):
    train, labels, queries = overlapping_classes(sizes, seed)
    expected, weights, intercepts = oracle(train, labels)
    with (
        patch.object(svm, "GROUP_ROWS", group_rows),
        patch.object(hyperplanes, "_TILE", tile),
        patch.object(torch, "get_num_threads", lambda: threads),
    ):
        fitted = svm.fit_svm(train, labels)
        np.testing.assert_array_equal(fitted.predict(queries), expected.predict(queries))
    np.testing.assert_allclose(fitted.weights, weights, atol=1e-9)
    np.testing.assert_allclose(fitted.intercepts, intercepts, atol=1e-9)


@pytest.mark.parametrize("sizes", [(700, 500), (900, 1, 20, 30)])
@pytest.mark.parametrize(("noise", "most_rows"), [(1, 400), (5, 100)])
def test_large_classes_reach_the_same_optimum_in_bounded_memory(
    monkeypatch, sizes, noise, most_rows
):
    train, labels, queries = overlapping_classes(sizes, noise=noise)
    expected, weights, intercepts = oracle(train, labels)
    gram, asked = svm._gram, []
    monkeypatch.setattr(svm, "_gram", lambda samples: asked.append(len(samples)) or gram(samples))
    monkeypatch.setattr(svm, "GROUP_ROWS", 60)
    monkeypatch.setattr(svm, "WHOLE_ROWS", 100)
    monkeypatch.setattr(svm, "GRAM_BYTES", 8 * most_rows**2)
    fitted = svm.fit_svm(train, labels)
    assert 0 < max(asked) <= most_rows
    np.testing.assert_allclose(fitted.weights, weights, atol=3e-3)
    np.testing.assert_allclose(fitted.intercepts, intercepts, atol=3e-3)
    assert (fitted.predict(queries) == expected.predict(queries)).mean() > 0.99


@pytest.mark.filterwarnings("error")
def test_one_sample_of_each_class_is_enough():
    train, labels, _ = overlapping_classes([1] * 30)
    np.testing.assert_array_equal(svm.svm_predict(train, labels, train, penalty=10), labels)
