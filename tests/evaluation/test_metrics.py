import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, recall_score

from pcssl.evaluation.metrics import accuracy_gain, score
from pcssl.evaluation.rank import effective_rank


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=40))
def test_scores_match_scikit_learn(pairs):
    truth, predicted = np.array(pairs).T
    scores = score(truth, predicted)
    class_mean = recall_score(truth, predicted, labels=np.unique(truth), average="macro")
    assert scores.accuracy.value == pytest.approx(100 * accuracy_score(truth, predicted))
    assert scores.class_accuracy.value == pytest.approx(100 * class_mean)


def test_errors_match_the_spread_over_repeated_test_sets():
    generator = np.random.default_rng(0)
    truth = np.repeat([0, 1, 2], [300, 80, 40])

    def trial():
        luck = generator.random(len(truth))
        predicted, baseline = (np.where(luck < skill, truth, -1) for skill in (0.8, 0.7))
        scores = score(truth, predicted)
        return scores.accuracy, scores.class_accuracy, accuracy_gain(truth, predicted, baseline)

    values, errors = np.array([trial() for _ in range(1000)]).transpose(2, 0, 1)
    np.testing.assert_allclose(values.mean(axis=0), [80, 80, 10], atol=0.3)
    np.testing.assert_allclose(errors.mean(axis=0), values.std(axis=0), rtol=0.08)


@pytest.mark.parametrize(
    ("embedding", "rank"),
    [
        (5 * torch.eye(6, 9), 6),
        (torch.ones(6, 9), 1),
        (torch.zeros(6, 9), 0),
        (torch.diag(torch.tensor([2.0, 1, 1])), 2**1.5),
    ],
)
def test_effective_rank_of_known_matrices(embedding, rank):
    assert effective_rank(embedding) == pytest.approx(rank)


def test_repeating_each_prediction_within_its_unit_adds_no_certainty():
    truth, predicted = np.random.default_rng(0).integers(0, 3, (2, 40))
    once = score(truth, predicted)
    repeated = score(np.tile(truth, 5), np.tile(predicted, 5), units=np.tile(np.arange(40), 5))
    for name, estimate in once.estimates.items():
        assert repeated.estimates[name] == pytest.approx(estimate)
