"""The contract of the fused layers: each in float32 against its reference in float64."""

from typing import NamedTuple

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pcssl import ops
from tests.ops.cases import assert_near, normal, with_repeats


def two_layers(operator, inputs, weight, norm):
    """The second layer's parameters derive from the first's, so all gradients are compared."""
    mixing = normal(weight.shape[1], len(weight), seed=9).to(weight) / len(weight) ** 0.5
    with torch.autocast(weight.device.type, enabled=False):
        second_weight = (weight @ mixing + normal(len(weight), len(weight), seed=8).to(weight))[1:]
    frozen = None if norm.frozen is None else norm.frozen[:, 1:]
    second = norm._replace(gamma=norm.beta[1:], beta=norm.gamma[1:], frozen=frozen)
    if len(weight) == 1:
        second_weight, second = weight[:, :1], norm
    out, *statistics = operator(*inputs, (weight, norm), (second_weight, second))
    return out, torch.cat(statistics, dim=1)


def stacked(operator, **options):
    def call(x, first, second):
        return operator(thirds(x), *second, before=[first], **options)

    return lambda x, _, weight, norm: two_layers(call, [x], weight, norm)


def thirds(x):
    return x.tensor_split(min(3, x.shape[2]), dim=2)


def with_offsets(x, _, weight, norm):
    offsets = x[:, :, 0].sin().mean(1, keepdim=True) * norm.gamma
    return ops.linear_norm(x, weight, norm, offsets=offsets)


LAYERS = {
    "edge_block": lambda x, graph, *layer: two_layers(ops.edge_block, [x, graph], *layer),
    "linear_norm": lambda x, _, weight, norm: ops.linear_norm(x, weight, norm),
    "edge_conv": ops.edge_conv,
    "max": lambda x, _, weight, norm: ops.pooled_linear(x, weight, norm),
    "max-mean": lambda x, _, weight, norm: ops.pooled_linear(x, weight, norm, "max-mean"),
    "parts": lambda x, _, weight, norm: ops.pooled_linear(thirds(x), weight, norm, "max-mean"),
    "offsets": with_offsets,
    "stacked": stacked(ops.linear_norm),
    "stacked max": stacked(ops.pooled_linear),
    "stacked max-mean": stacked(ops.pooled_linear, pooling="max-mean"),
}
every_layer = pytest.mark.parametrize("layer", LAYERS)


class Case(NamedTuple):
    layer: str
    x: torch.Tensor
    channels: int
    k: int = 5
    slope: float = 0.2
    frozen: bool = False
    seed: int = 0

    def run(self, dtype, device="cpu"):
        """The output, the statistics and every gradient, by name."""
        inputs = self.x.shape[2] * (2 if self.layer.startswith("edge") else 1)
        values = {
            "x": self.x,
            "weight": normal(self.channels, inputs, seed=self.seed + 1) / inputs**0.5,
            "gamma": normal(self.channels, seed=self.seed + 2),  # half of them negative
            "beta": normal(self.channels, seed=self.seed + 3),
        }
        leaves = {k: v.to(device, dtype, copy=True).requires_grad_() for k, v in values.items()}
        x, weight, gamma, beta = leaves.values()
        frozen = normal(2, self.channels, seed=4).abs().add(0.1).to(x) if self.frozen else None
        norm = ops.NormParameters(gamma, beta, frozen, slope=self.slope)
        neighbors = ops.knn(self.x.double(), min(self.k, x.shape[1])).to(device)
        out, statistics = LAYERS[self.layer](x, neighbors, weight, norm)
        if torch.is_grad_enabled():
            out.backward(normal(*out.shape, seed=self.seed + 5).to(out))
        results = dict(zip(("count", "mean", "variance"), statistics, strict=True))
        return {"out": out, **results, **{name: leaf.grad for name, leaf in leaves.items()}}

    def check(self, backend, tolerance=2e-5, compare_x=lambda gradient: gradient):
        found, expected = self.run(torch.float32, backend.device), self.run(torch.float64)
        found["x"], expected["x"] = compare_x(found["x"].cpu()), compare_x(expected["x"])
        for name in expected:
            assert_near(found[name], expected[name], tolerance, name)


@every_layer
@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    ("shape", "channels", "k", "slope"),
    [
        ((1, 37, 3), 5, 4, 0.2),
        ((3, 64, 16), 64, 20, 0.2),
        ((2, 101, 33), 131, 7, 0.0),
        ((5, 9, 2), 1, 9, 1.0),
        ((2, 19, 5), 2, 3, 0.2),
    ],
)
def test_matches_the_reference(backend, layer, frozen, shape, channels, k, slope):
    Case(layer, normal(*shape), channels, k, slope, frozen).check(backend)


@every_layer
@given(
    shape=st.tuples(st.integers(1, 4), st.integers(8, 50), st.integers(2, 20)),
    # With fewer, a whole gradient can cancel, and float32 then fails the reference too.
    channels=st.integers(3, 80),
    k=st.integers(1, 8),
    seed=st.integers(0, 1000),
)
def test_any_size(backend, layer, shape, channels, k, seed):
    Case(layer, normal(*shape, seed=seed), channels, k, seed=seed).check(backend, 1e-4)


@every_layer
@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("size", [12_000, 100_000])
def test_in_small_pieces(backend, monkeypatch, layer, frozen, size):
    monkeypatch.setattr(backend, "piece_bytes", lambda: size)
    Case(layer, normal(5, 30, 11), 40, frozen=frozen).check(backend)


@every_layer
@pytest.mark.parametrize(("threads", "shape"), [(1, (1, 700)), (7, (1, 700)), (4, (6, 90))])
def test_any_thread_count(cpu_backend, set_threads, layer, threads, shape):
    set_threads(threads)
    Case(layer, normal(*shape, 9, seed=1), 70).check(cpu_backend)


@every_layer
def test_large_layers(cpu_backend, set_threads, layer):
    """Several blocks of rows and slabs of channels, in the format that only large layers take."""
    set_threads(2)
    Case(layer, normal(3, 167, 133), 290, k=3, slope=1.0).check(cpu_backend, 5e-5)


@every_layer
@pytest.mark.parametrize("frozen", [False, True])
def test_without_gradients_the_result_is_the_same(backend, monkeypatch, layer, frozen):
    monkeypatch.setattr(backend, "piece_bytes", lambda: 12_000)
    case = Case(layer, normal(5, 30, 11), 40, frozen=frozen)
    with torch.no_grad():
        found = case.run(torch.float32, backend.device)
    assert torch.equal(found["out"], case.run(torch.float32, backend.device)["out"])


@every_layer
def test_a_frozen_cloud_gives_the_same_bits_in_any_batch(cpu_backend, set_threads, layer):
    x = normal(3, 53, 130)
    with torch.no_grad():
        set_threads(3)
        together = Case(layer, x, 260, frozen=True).run(torch.float32)["out"]
        set_threads(1)
        alone = Case(layer, x[1:2], 260, frozen=True).run(torch.float32)["out"]
    assert torch.equal(alone[0], together[1])


@every_layer
def test_repeated_points(backend, layer):
    x = with_repeats(normal(2, 90, 6), 0.8)
    copies = (x == x[:, :1]).all(dim=2, keepdim=True)

    # Any copy may win a tie, so only their total gradient is defined.
    def merged(gradient):
        return torch.cat([gradient * ~copies, (gradient * copies).sum(1, keepdim=True)], dim=1)

    Case(layer, x, 24, k=12).check(backend, compare_x=merged)


@every_layer
def test_far_from_the_origin(backend, layer):
    """At 300 deviations from the origin, sums of squares in float32 would be wrong by percents."""
    case = Case(layer, normal(2, 40, 3) + 300, 8, slope=1.0)
    found, expected = case.run(torch.float32, backend.device), case.run(torch.float64)
    for name in ("out", "mean", "variance", "x", "gamma", "beta"):
        assert_near(found[name], expected[name], 2e-4, name)
    assert_near(found["weight"], expected["weight"], 1e-2, "weight")


def test_edge_conv_with_the_most_neighbors(backend):
    Case("edge_conv", normal(1, 256, 3), 9, k=256).check(backend, 1e-4)


@every_layer
def test_same_input_same_bits(backend, layer):
    case = Case(layer, normal(3, 200, 10), 70)
    first, second = (case.run(torch.float32, backend.device) for _ in range(2))
    assert all(torch.equal(first[name], second[name]) for name in first)


@every_layer
def test_bfloat16_stays_close_and_returns_float32(backend, layer):
    case = Case(layer, normal(4, 60, 40), 48, slope=1.0)
    with torch.autocast(backend.device.type, torch.bfloat16):
        found = case.run(torch.float32, backend.device)
    expected = case.run(torch.float64)
    assert found["out"].dtype == torch.float32
    assert_near(found["out"], expected["out"], 2e-2)
    if layer in ("max-mean", "parts") and backend.wide_dtype(True) == torch.bfloat16:
        # A GPU stores this product rounded, as the reference does under autocast.
        with ops.use_backend("reference"), torch.autocast("cpu", torch.bfloat16):
            expected = case.run(torch.float32)
    for name in ("x", "weight"):  # rounding flips a few winners, so compare directions
        cosine = torch.cosine_similarity(found[name].cpu().flatten(), expected[name].flatten(), 0)
        assert cosine > 0.98


def small_layer(layer, device, requires_grad=True):
    weight = (
        normal(12, 8 if layer.startswith("edge") else 4).to(device).requires_grad_(requires_grad)
    )
    ones = torch.ones(12, device=device)

    def call(x, frozen=None):
        norm = ops.NormParameters(ones, ones, frozen, slope=0.2)
        return LAYERS[layer](x, ops.knn(x, 3), weight, norm)[0]

    return weight, call


@every_layer
def test_two_forwards_then_one_backward(backend, layer):
    weight, call = small_layer(layer, backend.device)
    a, b = normal(2, 2, 20, 4).to(backend.device)
    apart = [torch.autograd.grad(call(x).square().sum(), weight)[0] for x in (a, b)]
    (together,) = torch.autograd.grad(call(a).square().sum() + call(b).square().sum(), weight)
    assert_near(together, apart[0] + apart[1], 1e-6)


@every_layer
def test_a_nan_shows_in_its_own_cloud_alone(backend, layer):
    _, call = small_layer(layer, backend.device)
    x = normal(2, 20, 4).to(backend.device)
    x[0, 7, 1] = torch.nan
    out = call(x, frozen=torch.ones(2, 12, device=backend.device))
    assert out[0].isnan().any()
    assert out[1].isfinite().all()


@every_layer
def test_an_empty_batch_with_frozen_statistics(backend, layer):
    weight, call = small_layer(layer, backend.device)
    out = call(normal(0, 20, 4).to(weight), frozen=torch.ones(2, 12, device=backend.device))
    assert len(out) == 0
    assert not torch.autograd.grad(out.sum(), weight)[0].any()


@every_layer
def test_a_second_derivative_is_refused(layer):
    weight, call = small_layer(layer, "cpu")
    (first,) = torch.autograd.grad(call(normal(2, 20, 4)).square().sum(), weight, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        first.sum().backward()


@every_layer
def test_forward_mode_and_torch_func_get_the_same_derivative(layer):
    (_, call), (x, tangent) = small_layer(layer, "cpu"), normal(2, 2, 20, 4)

    def loss(x):
        return call(x).square().sum()

    leaf = x.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(loss(leaf), leaf)
    assert_near(torch.func.grad(loss)(x), gradient, 1e-4)
    assert_near(torch.func.jvp(loss, (x,), (tangent,))[1], (gradient * tangent).sum(), 1e-3)


@every_layer
def test_an_undefined_gradient_passes_through(layer):
    class Blocks(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, gradient: None)

    weight, call = small_layer(layer, "cpu")
    Blocks.apply(call(normal(2, 20, 4))).sum().backward()
    assert weight.grad is None or not weight.grad.any()


@pytest.mark.parametrize("layer", ["linear_norm", "max", "max-mean"])
def test_a_layer_with_no_outputs_is_refused(layer):
    norm = ops.NormParameters(torch.ones(0), torch.ones(0))
    with pytest.raises(ValueError, match="number of channels"):
        LAYERS[layer](normal(2, 400, 4), None, normal(0, 4), norm)


@pytest.mark.parametrize("index", [-1, 20, 2**40])
def test_a_neighbor_out_of_range_raises(cpu_backend, index):
    x, norm = normal(2, 20, 4), ops.NormParameters(torch.ones(6), torch.ones(6))
    neighbors = ops.knn(x, 3)
    neighbors[1, 19, 2] = index
    with pytest.raises(IndexError, match="outside 0 to 19"):
        ops.edge_conv(x, neighbors, normal(6, 8), norm)


@pytest.mark.parametrize(
    ("rows", "weight", "gamma", "slope", "message"),
    [
        (5, (6, 3), 6, 0, r"weight must have shape \(C, 4\)"),
        (5, (6, 4), 5, 0, "gamma and beta"),
        (5, (6, 4), 6, -1, "slope"),
        (1, (6, 4), 6, 0, "at least 2 rows"),
    ],
)
def test_bad_arguments_are_named(rows, weight, gamma, slope, message):
    norm = ops.NormParameters(torch.ones(gamma), torch.ones(gamma), slope=slope)
    with pytest.raises(ValueError, match=message):
        ops.linear_norm(normal(rows, 4), normal(*weight), norm)
