from itertools import combinations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pcssl import ops
from tests.ops.cases import assert_near, normal


def standardized(z):
    return torch.nn.functional.batch_norm(z, None, None, training=True)


def brute_force_moments(z, orders):
    z = standardized(z)
    tuples = (torch.tensor(list(combinations(range(z.shape[1]), order))) for order in orders)
    return torch.stack([z[:, chosen].prod(-1).mean(0).square().mean() for chosen in tuples])


def brute_force_invariance(a, b):
    correlation = standardized(a).T @ standardized(b) / len(a)
    return (1 - correlation.diagonal()).square().mean()


def value_and_gradients(function, inputs, dtype, device="cpu"):
    leaves = [tensor.to(device, dtype, copy=True).requires_grad_() for tensor in inputs]
    value = function(*leaves)
    # Orders differ in size by far: weigh them so that each shows in the gradient.
    return value, *torch.autograd.grad(value.log().sum(), leaves)


def assert_agree(function, oracle, inputs, dtype, device, tolerance):
    value, *gradients = value_and_gradients(function, inputs, dtype, device)
    expected, *expected_gradients = value_and_gradients(oracle, inputs, torch.float64)
    assert value.dtype == dtype
    torch.testing.assert_close(value.cpu().double(), expected, rtol=tolerance, atol=0)
    for found, wanted in zip(gradients, expected_gradients, strict=True):
        assert_near(found, wanted, tolerance)


@given(
    samples=st.integers(3, 40), features=st.integers(2, 10), seed=st.integers(0, 99), data=st.data()
)
def test_moments_match_brute_force(backend, samples, features, seed, data):
    orders = data.draw(st.lists(st.integers(2, features), min_size=1, max_size=3))
    functions = lambda z: ops.mixed_moments(z, orders), lambda z: brute_force_moments(z, orders)
    inputs = [normal(samples, features, seed=seed) * 3 + 1]
    assert_agree(*functions, inputs, torch.float32, backend.device, 1e-5)
    assert_agree(*functions, inputs, torch.float64, "cpu", 1e-9)


@pytest.mark.parametrize(
    ("samples", "features", "orders", "offset"),
    [
        (32, 512, (2, 3), 0),
        (67, 131, (5, 2, 4), 0),
        (9, 70, (2, 3), 1e4),
        (3, 6, (3, 3, 2), 0),
        (37, 1801, (3,), 0),
        (12, 300, (8, 16), 0),
        (12, 48, (24, 40), 0),
        (5, 200, (64,), 0),
    ],
)
def test_moments_match_the_reference(backend, samples, features, orders, offset):
    def moments(z):
        return ops.mixed_moments(z, orders)

    inputs = [normal(samples, features) + offset]
    assert_agree(moments, moments, inputs, torch.float32, backend.device, 1e-5)


def test_the_first_order_is_zero(backend):
    z = normal(5, 9).to(backend.device).requires_grad_()
    moment = ops.mixed_moments(z, (1,))
    assert moment.abs() < 1e-12
    assert torch.autograd.grad(moment, z)[0].abs().max() < 1e-12


@pytest.mark.parametrize("shape", [(20, 300), (70, 1000)])
def test_threads_change_no_bit(cpu_backend, set_threads, shape):
    def loss(a, b):
        return ops.mixed_moments(a, (2, 4)).sum() + ops.invariance(a, b)

    inputs, results = [normal(*shape), normal(*shape, seed=1)], []
    for threads in (1, 3):
        set_threads(threads)
        results.append(value_and_gradients(loss, inputs, torch.float32))
    assert all(map(torch.equal, *results))


@pytest.mark.parametrize("shape", [(3, 1), (32, 512), (67, 131)])
@pytest.mark.parametrize("offset", [0, 1e4])
def test_invariance_matches_its_equation(backend, shape, offset):
    inputs = [normal(*shape) + offset, normal(*shape) + normal(*shape, seed=1)]
    assert_agree(
        ops.invariance, brute_force_invariance, inputs, torch.float32, backend.device, 1e-5
    )
    assert_agree(ops.invariance, brute_force_invariance, inputs, torch.float64, "cpu", 1e-8)


@pytest.mark.parametrize("samples", [1, 6])
def test_constant_features_give_zero_moments_and_gradients(backend, samples):
    z = torch.full((samples, 9), 3.0, device=backend.device, requires_grad=True)
    moments = ops.mixed_moments(z)
    assert not moments.any()
    assert not torch.autograd.grad(moments.sum(), z)[0].any()


def test_autocast_keeps_float32(backend):
    z = normal(16, 40).bfloat16().to(backend.device)
    with torch.autocast(backend.device.type, torch.bfloat16):
        found = ops.mixed_moments(z, (2, 3))
    assert found.dtype == torch.float32
    assert_near(found, brute_force_moments(z.cpu().double(), (2, 3)), 1e-6)


@pytest.mark.parametrize("orders", [(), (0,), (2, 7)])
def test_impossible_orders_are_refused(orders):
    with pytest.raises(ValueError, match="orders must be between 1 and 6"):
        ops.mixed_moments(normal(4, 6), orders)
