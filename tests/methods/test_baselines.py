"""The baselines, the combined method and the loss modules, against their formulas."""

from math import cos, pi

import numpy as np
import pytest
import torch
from torch import nn

from pcssl import methods
from pcssl.losses import NTXentLoss, PointMomentLoss, PointSmileLoss
from tests.methods.test_pointmoment import invariance, squared_moments
from tests.methods.test_pointsmile import contrast

BATCH, FEATURES, WIDTH = 7, 6, 5
STEP = torch.tensor(3)


def build(name, **options):
    torch.manual_seed(0)
    encoder = nn.Linear(4, FEATURES).double()
    method = methods.create(name, FEATURES, hidden_width=16, embedding_width=WIDTH, **options)
    method.double().begin(encoder)
    return method, encoder, torch.randn(2, BATCH, 4, dtype=torch.float64)


def through(views, *networks):
    return nn.Sequential(*networks)(views.flatten(0, 1)).detach().chunk(2)


def test_simclr_is_nt_xent_of_the_projections():
    method, encoder, views = build("simclr", temperature=0.3)
    expected = contrast(*through(views, encoder, method.projector), 0.3, "both-views")
    assert method(encoder, views.unbind(), STEP).loss.item() == pytest.approx(expected)


def test_barlow_twins_pulls_the_cross_correlation_to_the_identity():
    method, encoder, views = build("barlowtwins", redundancy_weight=0.2)
    za, zb = through(views, encoder, method.projector)
    correlation = np.corrcoef(za.T, zb.T)[:WIDTH, WIDTH:]
    expected = sum(
        (1 - c) ** 2 if i == j else 0.2 * c**2 for (i, j), c in np.ndenumerate(correlation)
    )
    assert method(encoder, views.unbind(), STEP).loss.item() == pytest.approx(expected, rel=1e-3)


def test_byol_regresses_on_a_target_that_gets_no_gradient():
    method, encoder, views = build("byol")
    with torch.no_grad():
        encoder.weight.add_(torch.randn_like(encoder.weight))
    unit = nn.functional.normalize
    pa, pb = map(unit, through(views, encoder, method.projector, method.predictor))
    za, zb = map(unit, through(views, method.target))
    loss = method(encoder, views.unbind(), STEP).loss
    torch.testing.assert_close(loss, ((pa - zb).square().sum() + (pb - za).square().sum()) / BATCH)
    loss.backward()
    without = {name for name, p in method.named_parameters() if p.grad is None}
    assert without == {f"target.{name}" for name, _ in method.target.named_parameters()}


@pytest.mark.parametrize("progress", [0, 0.3, 1])
def test_byols_target_follows_at_a_rate_that_falls_along_a_cosine(progress):
    method, encoder, _ = build("byol", decay=0.9)
    online = [*encoder.parameters(), *method.projector.parameters()]
    before = [p.detach().clone() for p in online]
    method.progress.fill_(progress)
    with torch.no_grad():
        for parameter in online:
            parameter += 1
        method.after_step(encoder, STEP)
    decay = 1 - (1 - 0.9) * (cos(pi * progress) + 1) / 2
    expected = [decay * old + (1 - decay) * (old + 1) for old in before]
    torch.testing.assert_close(list(method.target.parameters()), expected)


def test_combined_adds_the_two_methods_losses():
    method, encoder, views = build("combined", moment_weight=3, clusters=4)
    objective, expected = method(encoder, views.unbind(), STEP), 0
    for name, part, weight in ("pointsmile", method.smile, 1), ("pointmoment", method.moment, 3):
        alone = build(name, **({"clusters": 4} if name == "pointsmile" else {}))[0]
        alone.load_state_dict(part.state_dict())
        expected += weight * alone(encoder, views.unbind(), STEP).loss
    torch.testing.assert_close(objective.loss, expected)


def test_the_loss_modules_stand_alone():
    za, zb, la, lb = torch.randn(4, BATCH, WIDTH, generator=torch.Generator().manual_seed(0))
    moments = [squared_moments(z, 2).mean() for z in (za, zb)]
    loss = PointMomentLoss(orders=[2])
    torch.testing.assert_close(loss(za, zb), invariance(za, zb) + sum(moments) / 2)
    torch.testing.assert_close(loss(za, zb, zb), invariance(za, zb) + moments[1])
    expected = contrast(za, zb, 0.1, "both-views")
    assert NTXentLoss()(za, zb).item() == pytest.approx(expected, rel=1e-4)
    expected += contrast(la.softmax(1).T, lb.softmax(1).T, 0.1, "both-views")
    found = PointSmileLoss(regularizer="none")((za, zb), (la, lb))
    assert found.item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "build_loss",
    [lambda: NTXentLoss(0), lambda: PointMomentLoss(order=2), lambda: PointSmileLoss(negatives="")],
)
def test_a_loss_refuses_a_bad_option(build_loss):
    with pytest.raises(ValueError, match="validation error"):
        build_loss()
