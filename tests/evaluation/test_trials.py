import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from pcssl.data import Clouds
from pcssl.errors import PcsslError
from pcssl.evaluation.episodes import draw_episodes
from pcssl.evaluation.options import OPTIONS, FewShotOptions
from pcssl.evaluation.predictors import predictor_for
from pcssl.evaluation.probe import Probe


def numbered(labels, first=0, groups=None):
    """Clouds that can be told by their coordinates."""
    xyz = np.arange(first, first + len(labels), dtype=np.float32)[:, None, None] * np.ones((1, 3))
    return Clouds(xyz.astype(np.float32), np.array(labels), groups=groups)


def weighted_vote(train, labels, queries):
    a, b = (x - train.mean(0) for x in (train, queries))
    cosines = (b @ a.T) / np.outer(np.linalg.norm(b, axis=1), np.linalg.norm(a, axis=1))
    nearest = np.argsort(-cosines)[:, :20]
    votes = [
        np.bincount(labels[n], np.exp(c[n] / 0.07)) for c, n in zip(cosines, nearest, strict=True)
    ]
    return [vote.argmax() for vote in votes]


def fitted(*steps):
    return lambda train, labels, queries: make_pipeline(*steps).fit(train, labels).predict(queries)


ORACLES = {
    "svm": fitted(SVC(kernel="linear", C=0.1)),
    "knn": weighted_vote,
    "linear": fitted(StandardScaler(), LogisticRegression(C=0.1)),
    "fewshot": fitted(StandardScaler(), SVC(kernel="linear", C=1)),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_each_predictor_is_its_protocol(name):
    generator, labels = np.random.default_rng(0), np.arange(300) % 5
    features = generator.normal(size=(5, 12))[labels] + 2 * generator.normal(size=(300, 12))
    train, queries = np.split((features * np.arange(1, 13) / 6 + 5).astype(np.float32), [100])
    expected = ORACLES[name](train, labels[:100], queries)
    assert 0.3 < (expected == labels[100:]).mean() < 0.9
    found = predictor_for(OPTIONS[name]())(train, labels[:100], queries)
    np.testing.assert_array_equal(found, expected)


@given(st.integers(0, 1000), st.integers(2, 4), st.integers(1, 3))
def test_folds_are_stratified_keep_groups_whole_and_score_all_once(seed, folds, repeats):
    group = np.repeat(np.arange(24), np.random.default_rng(seed).integers(1, 4, 24))
    clouds = numbered(group % 2, groups=group.astype(str).astype(object))
    probe = Probe.across_folds(clouds, (), 1, seed, folds, repeats)
    assert len({tuple(trial.scored) for trial in probe.trials}) == folds * repeats
    scored = np.concatenate([trial.scored for trial in probe.trials])
    assert (np.bincount(scored) == repeats).all()
    for fit, held in probe.trials:
        assert not set(group[fit]) & set(group[held])
        assert len(fit) + len(held) == len(clouds)
        assert np.bincount(np.unique(group[held]) % 2).tolist() == [12 // folds] * 2


def test_a_class_too_small_for_the_folds_is_named():
    groups = np.array([*"abcde", *"ffggh"], dtype=object)
    clouds = numbered([0] * 5 + [1] * 5, groups=groups)
    with pytest.raises(PcsslError, match=r"needs 5 clouds, but nut has 3.*--folds 3"):
        Probe.across_folds(clouds, ("bolt", "nut"), 1, 0, 5, 1)


def test_features_are_computed_once_for_all_trials():
    encoder, encoded = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3, 2)), []
    encoder.register_forward_hook(lambda _, inputs, out: encoded.append(len(out)))
    predicted = Probe.across_folds(numbered([0, 1] * 10), (), 1, 0, 5, 3).predict(encoder)
    assert (sum(encoded), len(predicted)) == (20, 60)


def episodes(seed, **options):
    pool = Probe.between(numbered([*range(6)] * 8 + [6]), numbered([*range(7)] * 5, 100), 1)
    probe = draw_episodes(pool, FewShotOptions(**{"ways": 3, "shots": 4} | options), seed)
    return [(probe.fit.select(fit), probe.scored.select(asked)) for fit, asked in probe.trials]


@given(st.integers(0, 1000))
def test_episodes_take_support_from_train_and_queries_from_test(seed):
    for support, queries in episodes(seed, queries=2, episodes=3):
        classes = sorted(set(support.labels))
        assert len(classes) == 3
        assert 6 not in classes
        assert sorted(support.labels) == sorted(classes * 4)
        assert sorted(queries.labels) == sorted(classes * 2)
        assert (len(np.unique(support.xyz)), len(np.unique(queries.xyz))) == (12, 6)
        assert support.xyz.max() < 100 <= queries.xyz.min()


def test_an_episode_depends_on_the_seed_and_its_number_alone():
    few, many, other = (
        episodes(seed, episodes=n)[1][0].xyz for seed, n in [(1, 2), (1, 9), (2, 2)]
    )
    np.testing.assert_array_equal(few, many)
    assert not np.array_equal(few, other)
    with pytest.raises(
        PcsslError, match=r"needs 7 classes with 4 training clouds.*only 6 of the 7"
    ):
        episodes(0, ways=7)


def test_by_default_the_smallest_class_sets_three_to_five_folds():
    def folds(members):
        return len(Probe.across_folds(numbered([0] * 9 + [1] * members), (), 1, 0, None, 1).trials)

    assert [folds(members) for members in (3, 4, 5, 9)] == [3, 4, 5, 5]
    with pytest.raises(PcsslError, match="Too few labels for 3 folds"):
        folds(2)
