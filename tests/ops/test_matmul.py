import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pcssl import ops
from tests.ops.cases import assert_near, normal


def factors(rows, depth, columns, transpose_a, transpose_b):
    a = normal(depth, rows).T if transpose_a else normal(rows, depth + 3)[:, :depth]
    b = normal(columns, depth, seed=1).T if transpose_b else normal(depth, columns, seed=1)
    return a, b


@given(
    sizes=st.tuples(st.integers(1, 300), st.integers(1, 600), st.integers(1, 300)),
    transposes=st.tuples(st.booleans(), st.booleans()),
    add=st.booleans(),
    threads=st.integers(1, 3),
)
def test_matches_float64(cpu_backend, set_threads, sizes, transposes, add, threads):
    set_threads(threads)
    a, b = factors(*sizes, *transposes)
    out = normal(sizes[0], sizes[2], seed=2)
    expected = a.double() @ b.double() + add * out
    assert_near(cpu_backend.matmul(a, b, out, add=add), expected, 1e-5)


@pytest.mark.parametrize("sizes", [(7, 33, 70), (100, 1500, 19), (37, 64, 64), (300, 31, 257)])
@pytest.mark.parametrize("transposes", [(False, False), (False, True), (True, False)])
def test_bfloat16_only_rounds_the_factors(cpu_backend, sizes, transposes):
    a, b = factors(*sizes, *transposes)
    a.copy_(a.bfloat16()), b.copy_(b.bfloat16())
    found = cpu_backend.matmul(a, b, torch.empty(sizes[0], sizes[2]), bfloat16=True)
    assert_near(found, a.double() @ b.double(), 1e-5)


def test_an_empty_inner_dimension_gives_zeros(cpu_backend):
    found = cpu_backend.matmul(torch.ones(3, 0), torch.ones(0, 4), torch.ones(3, 4))
    assert torch.equal(found, torch.zeros(3, 4))


@pytest.mark.parametrize("bfloat16", [False, True])
def test_product_max_takes_the_first_of_equal_points(backend, bfloat16):
    x, w = (normal(3, 205, 33) * 2).round(), normal(33, 70, seed=1).round()
    maxima, argmax = backend.product_max(x.to(backend.device), w.to(backend.device), bfloat16)
    expected = (x @ w).max(dim=1)
    assert torch.equal(maxima.cpu(), expected.values)
    assert torch.equal(argmax.cpu().long(), expected.indices)


def test_linear_and_its_gradients(backend):
    def results(function, dtype, device):
        x, weight = (
            t.to(device, dtype).requires_grad_() for t in (normal(3, 50, 21), normal(13, 21))
        )
        out = function(x, weight)
        return out, *torch.autograd.grad([out.sum(), out.square().sum()], (x, weight))

    expected = results(torch.nn.functional.linear, torch.float64, "cpu")
    for pair in zip(results(ops.linear, torch.float32, backend.device), expected, strict=True):
        assert_near(*pair, 1e-5)
