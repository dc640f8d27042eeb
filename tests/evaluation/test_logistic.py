import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from pcssl.evaluation.logistic import fit_logistic


def correlated_features(samples, features, classes, seed):
    generator, labels = np.random.default_rng(seed), np.arange(samples) % classes
    hidden = generator.normal(size=(classes, 4))[labels] + generator.normal(size=(samples, 4))
    mixed = hidden @ generator.normal(size=(4, features))
    return scale(mixed + 0.1 * generator.normal(size=mixed.shape)).astype(np.float32), 2 * labels


@given(
    samples=st.sampled_from([12, 150, 1000, 1301]),
    features=st.sampled_from([1, 9, 100]),
    classes=st.integers(2, 5),
    penalty=st.sampled_from([0.01, 0.1, 1.0]),
    seed=st.integers(0, 9),
)
def test_it_finds_scikit_learns_optimum(samples, features, classes, penalty, seed):
    train, labels = correlated_features(samples, features, classes, seed)
    exact = LogisticRegression(C=penalty, tol=1e-9, max_iter=5000).fit(train.astype(float), labels)
    fitted, expected = fit_logistic(train, labels, penalty), exact.predict_proba(train)
    found = softmax(train @ fitted.weights.T + fitted.intercepts, axis=1)
    np.testing.assert_allclose(found, expected, atol=0.02)
    clear = np.diff(np.sort(expected)[:, -2:])[:, 0] > 0.04
    np.testing.assert_array_equal(fitted.predict(train)[clear], exact.predict(train)[clear])


@pytest.mark.parametrize("penalty", [1e-6, 1e9])
def test_constant_and_repeated_features_do_no_harm(penalty):
    labels = np.arange(1000) % 2
    train = np.outer(2 * labels - 1, np.arange(500) % 2).astype(np.float32)
    np.testing.assert_array_equal(fit_logistic(train, labels, penalty).predict(train), labels)
