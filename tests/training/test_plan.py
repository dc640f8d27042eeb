import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.optim import lr_scheduler

from pcssl.training.options import LoopOptions
from pcssl.training.plan import Plan


def rates(**schedule):
    plan = Plan(LoopOptions(epochs=10, batch_size=4, schedule=schedule), clouds=42)
    return [plan.learning_rate(step) for step in range(plan.total_steps)]


def torch_rates(scheduler_type, steps, **options):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1e-3)
    scheduler, values = scheduler_type(optimizer, **options), []
    for _ in range(steps):
        values += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    return values


def test_warm_up_is_linear_and_then_torchs_cosine():
    cosine = torch_rates(lr_scheduler.CosineAnnealingLR, 95, T_max=95, eta_min=1e-5)
    assert rates(min_lr=1e-5) == pytest.approx([2e-4, 4e-4, 6e-4, 8e-4, 1e-3, *cosine])


def test_step_schedule_is_torchs_down_to_its_floor():
    steps = torch_rates(lr_scheduler.StepLR, 100, step_size=20, gamma=0.5)
    ours = rates(name="step", warmup=0, step_epochs=2, step_factor=0.5, min_lr=1e-4)
    assert ours == pytest.approx([max(rate, 1e-4) for rate in steps])


def test_constant_schedule_holds_after_the_warm_up():
    assert rates(name="constant", warmup=0.02) == [5e-4] + [1e-3] * 99


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(2, 20), st.integers(0, 100), st.integers(0, 2**63 - 1), st.integers(0, 500))
def test_an_epoch_is_full_batches_of_distinct_clouds(batch_size, spare, seed, epoch):
    clouds = batch_size + spare
    batches = Plan(LoopOptions(batch_size=batch_size, seed=seed), clouds).batches(epoch)
    assert batches.shape == (clouds // batch_size, batch_size)
    assert len(set(batches.flat) & set(range(clouds))) == batches.size


def test_order_depends_on_seed_and_epoch_only():
    def order(seed, epoch, batch_size=4):
        plan = Plan(LoopOptions(seed=seed, batch_size=batch_size), clouds=40)
        return plan.batches(epoch).flatten().tolist()

    assert order(0, 1) == order(0, 1, batch_size=8)
    assert order(0, 0) != order(0, 1) != order(1, 0)


@given(st.integers(0, 9), st.floats(0.01, 1), st.integers(0, 100))
@settings(derandomize=True)
def test_a_step_costs_its_resolution(coarse_epochs, resolution, steps):
    plan = Plan(LoopOptions(epochs=10, batch_size=4), 42, coarse_epochs, resolution)
    each = ([resolution] * 10 * coarse_epochs + [1] * 100)[:steps]
    assert [plan.resolution(step) for step in range(steps)] == each
    assert plan.cost(steps) == pytest.approx(sum(each))
