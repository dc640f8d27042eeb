import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from pcssl.evaluation.metrics import confusion_matrix
from pcssl.evaluation.segmentation import score_parts, score_scenes

PARTS = {"mug": (0, 1), "lamp": (2, 3, 4)}


def ranked(*choices):
    """Logits that like each point's first choice best, and its second next."""
    logits = np.zeros((len(choices), 5), np.float32)
    for row, choice in enumerate(choices):
        for rank, part in enumerate(np.atleast_1d(choice)):
            logits[row, part] = 2 - rank
    return logits


def test_parts_as_worked_on_paper():
    shapes = [
        (0, [0, 0, 1, 1], ranked(0, 1, 1, 1)),  # 1/2 and 2/3
        (1, [2, 2, 3, -1], ranked(2, 2, 3, 4)),  # 1, 1, and 1 for part 4, which is absent
        (1, [2, 2, 2, 3], ranked(2, (0, 2), 4, 3)),  # 2/3 (unrestricted 1/3), 1, and 0 for part 4
    ]
    categories, truths, logits = zip(*shapes, strict=True)
    scores = score_parts(logits, map(np.array, truths), np.array(categories), PARTS)
    assert {name: each.value / 100 for name, each in scores.estimates.items()} == pytest.approx(
        {
            "accuracy": 9 / 11,
            "miou": (7 / 12 + 1 + 5 / 9) / 3,
            "class_miou": (7 / 12 + 7 / 9) / 2,
            "unrestricted_accuracy": 8 / 11,
            "unrestricted_miou": (7 / 12 + 1 + 4 / 9) / 3,
            "unrestricted_class_miou": (7 / 12 + 13 / 18) / 2,
        }
    )
    assert scores.table == [
        {"name": "mug", "clouds": 1, "miou": pytest.approx(700 / 12)},
        {"name": "lamp", "clouds": 2, "miou": pytest.approx(700 / 9)},
    ]


@given(st.integers(0, 2**32), st.integers(1, 6))
def test_instance_miou_matches_scikit_learn(seed, points):
    generator, parts = np.random.default_rng(seed), list(PARTS.values())
    categories, logits = generator.integers(0, 2, 4), generator.normal(size=(4, points, 5))
    truths = [generator.choice(parts[category], points) for category in categories]
    ious = [
        metrics.jaccard_score(t, x.argmax(1), labels=parts[c], average="macro", zero_division=1)
        for t, x, c in zip(truths, logits, categories, strict=True)
    ]
    scores = score_parts(logits, truths, categories, PARTS)
    assert scores.unrestricted_miou.value == pytest.approx(100 * np.mean(ious))
    assert scores.accuracy.value >= scores.unrestricted_accuracy.value - 1e-9


PAIRS = st.tuples(st.integers(0, 4), st.integers(0, 5))


@given(st.lists(st.lists(PAIRS, min_size=1, max_size=12), min_size=1, max_size=6))
def test_pooled_rooms_match_scikit_learn_on_all_their_points(rooms):
    counts = [confusion_matrix(*np.array([*room, (-1, 6)]).T, 7) for room in rooms]
    scores = score_scenes(np.array(counts), "abcdefg")
    truth, predicted = np.concatenate(rooms).T
    ious = 100 * metrics.jaccard_score(truth, predicted, average=None)
    recall = metrics.recall_score(truth, predicted, labels=np.unique(truth), average="macro")
    assert scores.miou.value == pytest.approx(ious.mean())
    assert scores.accuracy.value == pytest.approx(100 * metrics.accuracy_score(truth, predicted))
    assert scores.class_accuracy.value == pytest.approx(100 * recall)
    assert [row["iou"] for row in scores.table if row["iou"] is not None] == pytest.approx(ious)
    assert (scores.miou.error is None) == (len(rooms) == 1)


def test_the_jackknife_of_equal_rooms_is_the_standard_error_of_their_mean():
    right = np.array([3, 9, 6, 8])
    rooms = np.array([[[hits, 10 - hits], [0, 0]] for hits in right])
    assert score_scenes(rooms, "ab").accuracy.error == pytest.approx(10 * right.std(ddof=1) / 2)
