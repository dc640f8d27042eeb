import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from pcssl import ops
from pcssl.ops.backend import Maxima, Rows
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
@example(sizes=(1, 137, 1), transposes=(True, False), add=True, threads=1)
def test_matches_float64(cpu_backend, set_threads, sizes, transposes, add, threads):
    set_threads(threads)
    a, b = factors(*sizes, *transposes)
    out = normal(sizes[0], sizes[2], seed=2)
    expected = a.double() @ b.double() + add * out
    # A sum may cancel, so its rounding goes with the size of its terms and not with its own.
    terms = a.abs() @ b.abs() + add * out.abs()
    assert ((cpu_backend.matmul(a, b, out, add=add) - expected).abs() <= 1e-6 * terms).all()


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


def room_for_maxima(backend, *shape):
    return Maxima(backend.empty(*shape), backend.empty(*shape, dtype=torch.int32))


@given(
    sizes=st.tuples(
        st.integers(1, 4), st.integers(1, 400), st.integers(1, 140), st.integers(1, 300)
    ),
    threads=st.integers(1, 5),
)
def test_product_max_whichever_way_threads_cut_the_clouds(cpu_backend, set_threads, sizes, threads):
    set_threads(threads)
    clouds, points, depth, channels = sizes
    x, w = (normal(clouds * points, depth) * 2).round(), normal(channels, depth, seed=1).round().T
    found, scatter = room_for_maxima(cpu_backend, clouds, channels), torch.empty(depth + 1, depth)
    cpu_backend.product_max(Rows([x]), w, False, found, scatter := scatter.double())
    expected = (x @ w).view(clouds, points, -1).max(dim=1)
    assert torch.equal(found.values, expected.values)
    assert torch.equal(found.rows.long(), expected.indices)
    assert torch.equal(scatter.float(), torch.cat([x.T @ x, x.sum(0, keepdim=True)]))


def hard_to_screen(kind):
    """(points, 70) rows whose rounding to bytes hides their order, or says nothing at all."""
    x = normal(300, 70)
    if kind == "near ties":
        return x[:1] + x[:10].repeat(30, 1) * 0.1 + x * 1e-4
    if kind == "padded":
        x[140:], x[5:100:2] = x[139], x[4]
    if kind == "one outlier":
        x[17] *= 3000
    if kind == "one loud channel":
        x[:, 5] *= 3000
    scale = {"tiny": 1e-25, "huge": 1e25, "constant": 0}.get(kind, 1)
    return x * scale + {"far away": 1e4, "constant": 1.5}.get(kind, 0)


@pytest.mark.parametrize(
    "kind",
    [
        "near ties",
        "padded",
        "one outlier",
        "one loud channel",
        "tiny",
        "huge",
        "far away",
        "constant",
    ],
)
def test_screening_never_loses_the_maximum(cpu_backend, set_threads, kind):
    x, weight = hard_to_screen(kind), normal(200, 70, seed=1) * torch.logspace(-3, 3, 200)[:, None]
    weight[::2, 5], weight[7] = 0, 0
    results = []
    for threads in (1, 3):
        set_threads(threads)
        results.append(room_for_maxima(cpu_backend, 1, 200))
        cpu_backend.product_max(Rows([x]), weight.T, False, results[-1], None)
    assert all(torch.equal(*pair) for pair in zip(*results, strict=True))
    exact, (values, rows) = x.double() @ weight.double().T, results[0]
    rounding = 1e-6 * (x.double().abs() @ weight.double().abs().T)
    won, leeway = exact.gather(0, rows.long()), rounding.gather(0, rows.long())
    assert ((values - won).abs() <= leeway).all()
    assert (won + leeway >= exact - rounding).all()
    assert rows[0, 7] == 0


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_bad_value_shows_in_the_maxima_that_it_touches(cpu_backend, bad):
    x, weight = normal(2 * 90, 64), normal(130, 64, seed=1)
    x[100, 3], weight[9, 60] = bad, torch.nan
    found = room_for_maxima(cpu_backend, 2, 130)
    cpu_backend.product_max(Rows([x]), weight.T, False, found, None)
    expected = (x @ weight.T).view(2, 90, 130).amax(1)
    torch.testing.assert_close(found.values, expected, equal_nan=True)


def dense(backend, x, weight):
    y = torch.empty(len(x), len(weight))
    backend.dense(Rows([x]), weight, False, y)
    return y


@pytest.mark.parametrize("depth", [128, 131, 514])
@pytest.mark.parametrize("sizes", [(-8, 8), (-8, -7), (7, 8)])
def test_a_large_layer_is_accurate_at_any_scale_of_a_row_or_channel(cpu_backend, depth, sizes):
    """On AMD's processors it adds rows to weights, which is only safe once both are scaled."""
    x = normal(41, depth).relu() * torch.logspace(-15, 15, 41)[:, None]
    weight = normal(257, depth, seed=1) * torch.logspace(*sizes, 257)[:, None]
    x[3] = 0
    error = dense(cpu_backend, x, weight) - x.double() @ weight.double().T
    assert (error.abs() <= 1e-6 * x.double().norm(dim=1)[:, None] * weight.norm(dim=1)).all()


@pytest.mark.parametrize("weight_scale", [1e-6, 0])
def test_a_loud_input_channel_does_not_drown_the_others(cpu_backend, weight_scale):
    x, weight = normal(20, 128), normal(256, 128, seed=1)
    x[:, 4] *= 1e6
    weight[:, 4] *= weight_scale
    assert_near(dense(cpu_backend, x, weight), x.double() @ weight.double().T, 1e-6)


def test_a_row_of_a_wide_linear_map_depends_on_no_other(cpu_backend, set_threads):
    x, weight = normal(600, 2064), normal(30, 2064, seed=1)
    set_threads(3)
    together = ops.linear(x, weight)
    set_threads(1)
    assert torch.equal(ops.linear(x[:1], weight), together[:1])


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_bad_value_spoils_its_own_row_of_a_large_layer_alone(cpu_backend, bad):
    x, weight = normal(20, 128), normal(256, 128, seed=1)
    clean = dense(cpu_backend, x, weight)
    x[7, 9] = bad
    found, others = dense(cpu_backend, x, weight), torch.arange(20) != 7
    assert not found[7].isfinite().any()
    assert torch.equal(found[others], clean[others])


@pytest.mark.parametrize("bfloat16", [False, True])
def test_product_max_takes_the_first_of_equal_points(backend, bfloat16):
    x, w = (normal(3, 205, 33) * 2).round(), normal(33, 70, seed=1).round()
    rows, (maxima, argmax) = x.flatten(0, 1).to(backend.device), room_for_maxima(backend, 3, 70)
    backend.product_max(Rows([rows]), w.to(rows), bfloat16, Maxima(maxima, argmax), None)
    expected = (x @ w).max(dim=1)
    assert torch.equal(maxima.cpu(), expected.values)
    assert torch.equal(argmax.cpu().long(), expected.indices)


@given(shape=st.tuples(st.integers(0, 3), st.integers(1, 200), st.integers(1, 90)))
def test_point_max_and_its_gradient(backend, shape):
    x = (normal(*shape) * 2).round()
    x[:1, -1, 0] = torch.nan
    x = x.to(backend.device).requires_grad_()
    found, expected = ops.point_max(x), x.max(dim=1).values
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
    ours, theirs = (torch.autograd.grad(out[:, 1:].square().sum(), x) for out in (found, expected))
    assert torch.equal(ours[0][..., 1:], theirs[0][..., 1:])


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
