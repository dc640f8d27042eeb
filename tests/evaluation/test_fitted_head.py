import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pcssl.errors import PcsslError
from pcssl.evaluation.fitted_head import describe_probe, fit_head
from pcssl.evaluation.options import OPTIONS
from pcssl.evaluation.predictors import predictor_for


def mixture(count, classes, spread, seed):
    """Gaussian classes, far from the origin and unevenly scaled as pooled features are."""
    centres = spread * np.random.default_rng(classes).normal(size=(classes, 12))
    labels = np.arange(count) % classes
    noise = np.random.default_rng(seed).normal(size=(count, 12))
    return (5 + (centres[labels] + noise) * np.linspace(0.5, 2, 12)).astype(np.float32), labels


def fitted(name, features, labels, families=None):
    probe = describe_probe(name, OPTIONS[name](), len(labels))
    families = np.arange(len(labels)) if families is None else families
    head = fit_head(probe, features, labels, families, seed=0)
    return lambda queries: head(torch.from_numpy(queries)).softmax(1).numpy()


@pytest.mark.parametrize("name", OPTIONS)
@settings(max_examples=6)
@given(classes=st.integers(2, 7), each=st.integers(2, 9), seed=st.integers(0, 99))
def test_the_head_predicts_as_the_scored_probe_even_where_votes_tie(name, classes, each, seed):
    train, labels = mixture(classes * each, classes, 0.3, seed)
    queries, _ = mixture(300, classes, 0.3, seed + 100)
    expected = predictor_for(OPTIONS[name]())(train, labels, queries)
    np.testing.assert_array_equal(fitted(name, train, labels)(queries).argmax(1), expected)


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("spread", [0, 0.4, 0.8])
def test_confidence_matches_accuracy_on_new_clouds(name, spread):
    queries, truth = mixture(4000, 5, spread, 1)
    probabilities = fitted(name, *mixture(300, 5, spread, 0))(queries)
    accuracy = (probabilities.argmax(1) == truth).mean()
    assert probabilities.max(1).mean() == pytest.approx(accuracy, abs=0.06)


@pytest.mark.parametrize("name", OPTIONS)
def test_a_few_separable_labels_do_not_give_certainty(name):
    confidence = fitted(name, *mixture(8, 2, 9, 0))(mixture(100, 2, 9, 1)[0]).max(1)
    assert 0.8 < confidence.mean() < 0.97


def test_a_class_of_one_is_kept_but_one_of_each_cannot_be_calibrated():
    features, labels = mixture(5, 3, 9, 0)
    assert fitted("svm", features, labels)(features).argmax(1).tolist() == labels.tolist()
    with pytest.raises(PcsslError, match="calibrate"):
        fitted("svm", features, labels, families=labels)
