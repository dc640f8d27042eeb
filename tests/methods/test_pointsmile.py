from math import exp, log

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import entropy
from torch import nn

from pcssl import methods
from pcssl.methods.contrastive import NTXentLoss
from pcssl.methods.pointsmile import class_entropy_deficit, squared_class_mass

BATCH, FEATURES, CLUSTERS = 6, 5, 4


def contrast(a, b, temperature, negatives):
    """Equations 7 to 9, one anchor at a time."""

    def affinity(u, v):
        return exp(u.dot(v).item() / (u.norm() * v.norm()).item() / temperature)

    losses = []
    for own, other in ((a, b), (b, a)):
        for i, anchor in enumerate(own):
            rivals = list(other)
            if negatives == "both-views":
                rivals += [row for j, row in enumerate(own) if j != i]
            total = sum(affinity(anchor, rival) for rival in rivals)
            losses.append(-log(affinity(anchor, other[i]) / total))
    return sum(losses) / len(losses)


def build(**options):
    torch.manual_seed(0)
    method = methods.create(
        "pointsmile", FEATURES, hidden_width=16, embedding_width=3, clusters=CLUSTERS, **options
    )
    return method.double(), torch.randn(2, BATCH, FEATURES, dtype=torch.float64)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    rows=st.integers(1, 6),
    width=st.integers(1, 5),
    temperature=st.floats(0.05, 2),
    negatives=st.sampled_from(["both-views", "other-view"]),
    seed=st.integers(0, 999),
)
def test_nt_xent_matches_its_equation(rows, width, temperature, negatives, seed):
    generator = torch.Generator().manual_seed(seed)
    a, b = torch.randn(2, rows, width, dtype=torch.float64, generator=generator)
    expected = contrast(a, b, temperature, negatives)
    assert NTXentLoss(temperature, negatives)(a, b).item() == pytest.approx(expected, abs=1e-9)


def test_nt_xent_stays_in_float32_under_autocast():
    a, b = torch.randn(2, 8, 16, generator=torch.Generator().manual_seed(0))
    with torch.autocast("cpu", torch.bfloat16):
        mixed = NTXentLoss()(a, b)
    assert mixed.equal(NTXentLoss()(a, b))


@pytest.mark.parametrize("negatives", ["both-views", "other-view"])
@pytest.mark.parametrize("regularizer", ["squared", "entropy"])
def test_loss_is_equation_13(negatives, regularizer):
    method, views = build(
        negatives=negatives,
        regularizer=regularizer,
        feature_temperature=0.2,
        class_temperature=0.7,
        feature_weight=2,
        class_weight=3,
        regularizer_weight=0.25,
    )
    objective = method(nn.Identity(), views.unbind(), torch.tensor(0))
    with torch.no_grad():
        za, zb = method.projector(views.flatten(0, 1)).chunk(2)
        ya, yb = method.classifier(views.flatten(0, 1)).softmax(1).chunk(2)
    penalty = {
        "squared": lambda y: sum(sum(column.tolist()) ** 2 for column in y.T) / BATCH,
        "entropy": lambda y: log(CLUSTERS) - entropy(y.mean(0).numpy()),
    }[regularizer]
    expected = {
        "feature": contrast(za, zb, 0.2, negatives),
        "class": contrast(ya.T, yb.T, 0.7, negatives),
        "regularizer": (penalty(ya) + penalty(yb)) / 2,
    }
    assert {name: term.item() for name, term in objective.terms.items()} == pytest.approx(expected)
    total = 2 * expected["feature"] + 3 * expected["class"] + 0.25 * expected["regularizer"]
    assert objective.loss.item() == pytest.approx(total)


@pytest.mark.parametrize(
    ("options", "terms"),
    [
        ({"feature_weight": 0}, {"class", "regularizer"}),
        ({"class_weight": 0}, {"feature", "regularizer"}),
        ({"regularizer": "none"}, {"feature", "class"}),
        ({"class_weight": 0, "regularizer_weight": 0}, {"feature"}),
    ],
)
def test_a_term_that_is_off_leaves_no_idle_parameter(options, terms):
    method, views = build(**options)
    objective = method(nn.Identity(), views.unbind(), torch.tensor(0))
    objective.loss.backward()
    assert set(objective.terms) == terms
    assert all(parameter.grad is not None for parameter in method.parameters())


def test_regularizers_span_balanced_to_collapsed():
    balanced = torch.eye(4).repeat(3, 1)
    collapsed = torch.eye(4)[[0] * 12].requires_grad_()
    assert squared_class_mass(balanced).item() == 3
    assert squared_class_mass(collapsed).item() == 12
    assert class_entropy_deficit(balanced).item() == pytest.approx(0, abs=1e-6)
    assert class_entropy_deficit(collapsed).item() == pytest.approx(log(4))
    assert torch.autograd.grad(class_entropy_deficit(collapsed), collapsed)[0].isfinite().all()
