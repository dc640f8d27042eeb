import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pcssl import ops
from tests.ops.cases import assert_near, normal


@given(clouds=st.integers(1, 3), count=st.integers(1, 40_000), seed=st.integers(0, 2**64 - 1))
def test_matches_the_reference(backend, clouds, count, seed):
    def results(dtype, device):
        x = normal(clouds, count).to(device, dtype).requires_grad_()
        out = ops.dropout(x, 0.3, ops.Draw(seed, torch.tensor(4, device=device), 7), 1)
        return out, *torch.autograd.grad(out, x, normal(clouds, count, seed=1).to(x))

    for pair in zip(
        results(torch.float32, backend.device), results(torch.float64, "cpu"), strict=True
    ):
        assert_near(*pair, 1e-6)


def mask(clouds=100, seed=0, step=0, first=0, layer=0):
    return ops.dropout(
        torch.ones(clouds, 100), 0.3, ops.Draw(seed, torch.tensor(step), first), layer
    )


def test_keeps_the_mean():
    assert mask().unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert mask().mean() == pytest.approx(1, abs=0.02)


def test_depends_on_seed_step_layer_and_place_alone():
    assert torch.equal(mask()[60:], mask(clouds=40, first=60))
    assert not any(torch.equal(mask(), mask(**{key: 1})) for key in ("seed", "step", "layer"))
