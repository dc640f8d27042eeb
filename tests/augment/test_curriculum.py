import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from pcssl.augment.curriculum import Curriculum
from pcssl.augment.policy import ViewPolicy
from pcssl.augment.views import ViewMaker


def test_the_default_reaches_all_hard_at_six_tenths_of_the_run():
    shares = [Curriculum().hard_share(step, 1000) for step in (0, 99, 100, 250, 599, 600, 999)]
    assert shares == pytest.approx([0.1, 0.1, 0.15, 0.225, 0.759375, 1, 1])
    assert Curriculum().hard_count(100, 1000, 64) == 10


@given(st.floats(0.01, 1), st.floats(1, 3), st.integers(1, 20), st.integers(1, 50), st.data())
def test_follows_equation_1(initial, growth, stages, length, data):
    step = data.draw(st.integers(0, stages * length - 1))
    share = Curriculum(initial=initial, growth=growth, stages=stages).hard_share(
        step, stages * length
    )
    assert share == pytest.approx(min(initial * growth ** (step // length), 1))


def test_fixed_modes_and_many_stages():
    assert Curriculum(mode="easy").hard_count(999, 1000, 64) == 0
    assert Curriculum(mode="hard").hard_count(0, 1000, 64) == 64
    assert Curriculum(stages=10**6).hard_share(999, 1000) == 1


def test_both_views_of_the_first_samples_are_hard():
    maker = ViewMaker(ViewPolicy(), ViewPolicy(scale=(2, 2)), points=4, seed=0)
    arguments = torch.ones(9, 5, 3), torch.tensor([8, 1, 4, 4]), torch.tensor(0), torch.tensor(3)
    assert maker(*arguments).xyz[:, :, 0, 0].tolist() == [[2, 2, 2, 1]] * 2
    assert maker(*arguments, first_position=2).xyz[:, :, 0, 0].tolist() == [[2, 1, 1, 1]] * 2


@pytest.mark.parametrize(
    "fields", [{"scale": (2, 1)}, {"dropout": 1.5}, {"shift": float("nan")}, {"rotate": "up"}]
)
def test_an_impossible_policy_is_refused(fields):
    with pytest.raises(ValidationError):
        ViewPolicy(**fields)
