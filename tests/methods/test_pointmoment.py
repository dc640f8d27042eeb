from itertools import permutations
from math import comb

import pytest
import torch
from torch import nn

from pcssl import methods
from pcssl.methods.pointmoment import order_coefficients, random_branch

BATCH, FEATURES, WIDTH = 7, 6, 5


def standardize(z):
    """Equation 3."""
    return (z - z.mean(0)) / (z.var(0, correction=0) + 1e-5).sqrt()


def squared_moments(z, order):
    """Equation 5, squared, for each ordered tuple of distinct indices."""
    z = standardize(z)
    tuples = permutations(range(z.shape[1]), order)
    return torch.stack([z[:, list(indices)].prod(1).mean() ** 2 for indices in tuples])


def invariance(za, zb):
    """Equations 6 and 7."""
    correlation = standardize(za).T @ standardize(zb) / len(za)
    return (1 - correlation.diagonal()).square().mean()


def run(step=0, **options):
    """The method's objective, with the two embeddings that it was computed from."""
    torch.manual_seed(0)
    method = methods.create(
        "pointmoment", FEATURES, hidden_width=8, embedding_width=WIDTH, **options
    ).double()
    views = torch.randn(2, BATCH, FEATURES, dtype=torch.float64, requires_grad=True)
    objective = method(nn.Identity(), views.unbind(), torch.tensor(step))
    return objective, *method.projector(views.flatten(0, 1)).chunk(2), views


@pytest.mark.parametrize("orders", [(2, 3), (2,), (4, 2), (2, 3, 4, 5)])
def test_printed_weighting_is_equations_4_and_8(orders):
    objective, za, zb, views = run(orders=orders, weighting="printed", branch="both")
    combinations = sum(comb(WIDTH, order) for order in orders)
    sums = [sum(squared_moments(z, order).sum() for order in orders) for z in (za, zb)]
    expected = invariance(za, zb) + 0.5 * sum(sums) / 2 / (2 * combinations)
    torch.testing.assert_close(objective.loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, views) for x in (objective.loss, expected)))


@pytest.mark.parametrize("step", range(4))
def test_default_gives_each_order_of_one_branch_weight_one(step):
    objective, za, zb, _ = run(step)
    z = random_branch(za, zb, 0, torch.tensor(step))
    expected = {
        "invariance": invariance(za, zb),
        "moment_2": squared_moments(z, 2).mean(),
        "moment_3": squared_moments(z, 3).mean(),
    }
    torch.testing.assert_close(objective.terms, expected)
    torch.testing.assert_close(objective.loss, sum(expected.values()))


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"orders": ()}, {"invariance": 1}),
        ({"redundancy_weight": 0}, {"invariance": 1}),
        ({"invariance_weight": 0}, {"moment_2": 1, "moment_3": 1}),
        ({"order_weights": (0, 3)}, {"invariance": 1, "moment_3": 3}),
        (
            {"invariance_weight": 2, "redundancy_weight": 5},
            {"invariance": 2, "moment_2": 10, "moment_3": 10},
        ),
    ],
)
def test_terms_can_be_weighted_and_switched_off(options, weights):
    objective, *_ = run(**options)
    full = run()[0].terms
    assert objective.terms.keys() == weights.keys()
    torch.testing.assert_close(objective.loss, sum(w * full[name] for name, w in weights.items()))


def test_printed_weighting_all_but_removes_order_two_at_the_papers_width():
    weights = [0.5 * factor for factor in order_coefficients([2, 3], 512, "printed")]
    assert weights == pytest.approx([0.003, 1.49], rel=0.03)


def test_branch_is_a_fair_coin_of_seed_and_step():
    def picks(seed):
        zero, one = torch.zeros(1, 1), torch.ones(1, 1)
        return [random_branch(zero, one, seed, torch.tensor(step)).item() for step in range(200)]

    assert picks(0) == picks(0) != picks(1)
    assert 75 < sum(picks(0)) < 125
