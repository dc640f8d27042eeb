"""What is particular to the CUDA kernels. The other operator tests run on them too."""

import logging

import pytest
import torch
from torch._subclasses import FakeTensorMode

from pcssl import encoders, ops
from pcssl.diagnosis.probes import EVERY_OPERATION
from pcssl.ops import backends, cuda
from tests.emulator.backend import emulated_backend
from tests.ops.cases import assert_near, normal, with_repeats
from tests.ops.test_fused_layers import Case, every_layer
from tests.ops.test_knn import assert_nearest, native_knn
from tests.ops.test_views import views_of


def everything_once():
    stored = with_repeats(normal(2, 600, 3), 0.3)
    views = views_of(stored, EVERY_OPERATION, points=270, views=1)
    results = [*views]
    for pooling in ("max", "max-mean"):
        torch.manual_seed(0)
        encoder = encoders.create("dgcnn", widths=(20, 8, 12), k=6, pooling=pooling)
        features = encoder(views.xyz[0])
        results += [features, *torch.autograd.grad(features.square().sum(), encoder.parameters())]
    return results


@pytest.mark.parametrize("tensor_cores", [False, True])
def test_the_order_of_threads_changes_no_bit(tensor_cores):
    runs = []
    for order in range(4):
        with ops.use_backend(emulated_backend(order, tensor_cores)):
            runs.append(everything_once())
    for run in runs[1:]:
        assert all(torch.equal(*pair) for pair in zip(run, runs[0], strict=True))


@pytest.mark.parametrize("first_absent", [5, 32])
def test_the_emulator_fails_on_a_barrier_that_some_threads_skip(first_absent):
    module = emulated_backend().module
    with pytest.raises(RuntimeError, match="only some threads reach a barrier"):
        module.skip_a_barrier(first_absent)
    module.skip_a_barrier(64)


@every_layer
def test_more_points_than_any_block_takes(cuda_backend, layer):
    Case(layer, normal(2, 1100, 4), 8, k=3).check(cuda_backend)


@pytest.mark.parametrize(("channels", "k"), [(3, 33), (40, 34), (5, 66)])
def test_knn_over_several_tiles_of_sorted_points(either_cuda_backend, channels, k):
    x = normal(1, 600, channels)
    x = x[:, x[0, :, 0].argsort()]
    assert_nearest(x, native_knn(either_cuda_backend, x, k))


@pytest.mark.parametrize("channels", [3, 40])
@pytest.mark.parametrize("k", [5, 20, 40])
def test_knn_where_the_neighbors_crowd_into_few_groups(cuda_backend, channels, k):
    """Every 32nd point lies in one cluster, so the first pass's bar lets far too many through."""
    half = (normal(1, 512, channels) + 9 * normal(1, 32, channels, seed=1).repeat(1, 16, 1)).round()
    x = torch.cat([half, half.flip(2), -half, -half.flip(2)], dim=1)[:, :: 1 + (channels > 4)]
    assert torch.equal(native_knn(cuda_backend, x, k), ops.knn(x.double(), k))


@pytest.mark.parametrize("scale", [1e-14, 1e15])
def test_knn_beyond_the_range_of_float16(cuda_backend, scale):
    x = normal(1, 100, 8) * scale
    x[..., 3] = 1e12 * scale
    assert_nearest(x, native_knn(cuda_backend, x, 10))


@pytest.mark.parametrize("channels", [3, 20, 128, 140])
def test_knn_under_autocast_is_that_of_points_rounded_to_float16(cuda_backend, channels):
    half = normal(1, 70, channels).mul(2**12).round()
    x = torch.cat([half, -half], dim=1)
    with torch.autocast(cuda_backend.device.type, torch.bfloat16):
        found = native_knn(cuda_backend, x, 20)
    assert_nearest(x.half().float() if channels > 4 else x, found)


@pytest.mark.parametrize("kilobytes", [11, 14, 20, 30, 64])
@pytest.mark.parametrize("layer", ["edge_conv", "edge_block"])
def test_edge_layers_with_any_amount_of_shared_memory(layer, kilobytes):
    backend = emulated_backend()
    backend.shared_bytes = kilobytes << 10
    with ops.use_backend(backend):
        Case(layer, normal(2, 130, 5), 44, k=7).check(backend)


def test_the_longest_lists_fit_the_least_shared_memory():
    backend, x = emulated_backend(), normal(1, 300, 3)
    backend.shared_bytes = 64 << 10
    with ops.use_backend(backend):
        assert_nearest(x, ops.knn(x, 256))


def test_a_gradient_that_is_not_finite_reaches_the_winners(cuda_backend):
    x, ones = normal(2, 20, 4).to(cuda_backend.device).requires_grad_(), torch.ones(8)
    norm = ops.NormParameters(*(t.to(x) for t in (ones, ones, ones.expand(2, 8))), slope=1.0)
    others = torch.ones(2, 20, 1, dtype=torch.int64, device=x.device)
    out, _ = ops.edge_conv(x, others, normal(8, 8).to(x), norm)
    (gradient,) = torch.autograd.grad(out[0, 5, 0] * torch.inf + out[1].sum(), x)
    assert not gradient[0, 1].isfinite().any()
    assert gradient[1].isfinite().all()


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    ("layer", "inputs", "outputs"),
    [
        ("linear_norm", 64, 64),
        ("linear_norm", 64, 128),
        ("edge_conv", 64, 64),
        ("max", 128, 150),
    ],
)
def test_the_standard_widths_in_float32(either_cuda_backend, layer, inputs, outputs, frozen):
    Case(layer, normal(3, 91, inputs), outputs, frozen=frozen).check(either_cuda_backend, 3e-6)


def on_grid(*shape, seed):
    """Values that bfloat16 holds, so that only a layer's own results are rounded."""
    return (normal(*shape, seed=seed) * 4).round() / 4


@pytest.mark.parametrize(
    ("widths", "pooling"),
    [
        ((64, 64), None),
        ((64, 256), None),
        ((64, 64, 128), None),
        ((128, 300), "max"),
        ((64, 128, 40), "max"),
        ((64, 128), "max-mean"),
        ((50, 31), "max-mean"),
    ],
)
@pytest.mark.parametrize("points", [1, 70, 200])
def test_the_tensor_core_layers_follow_the_reference(cuda_backend, widths, pooling, points):
    def run(x):
        x = x.requires_grad_()
        sizes = enumerate(zip(widths[1:], widths, strict=False))
        weights = [on_grid(*size, seed=seed).to(x).requires_grad_() for seed, size in sizes]
        gammas = [normal(len(weight)).to(x).requires_grad_() for weight in weights]
        norms = [ops.NormParameters(gamma, gamma.flip(0), slope=0.5) for gamma in gammas]
        *before, last = zip(weights, norms, strict=True)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=x.dtype == torch.float32):
            out, *statistics = (
                ops.pooled_linear(x, *last, pooling, before)
                if pooling
                else ops.linear_norm(x, *last, before)
            )
        gradients = torch.autograd.grad(out, [x, *weights, *gammas], normal(*out.shape).to(x))
        return [out, *(row for each in statistics for row in each)], gradients

    x = on_grid(3 if points > 1 else 67, points, widths[0], seed=9)
    found, expected = run(x.to(cuda_backend.device, copy=True)), run(x.double())
    if pooling == "max-mean":  # its product is stored rounded, as the reference's is under autocast
        with ops.use_backend("reference"):
            expected = run(x.clone())
    for ours, theirs in zip(found[0], expected[0], strict=True):
        assert_near(ours, theirs, 1e-2)
    # A second layer's input is off the grid, so a few of its gates and winners flip.
    exact = len(widths) == 2
    for ours, theirs in zip(found[1], expected[1], strict=True):
        assert (ours.cpu() - theirs).norm() < (0.01 if exact else 0.15) * theirs.norm()


def test_edge_conv_of_a_standard_width_in_bfloat16(either_cuda_backend):
    def run(x):
        weight, ones = on_grid(128, 128, seed=1).to(x).requires_grad_(), x.new_ones(128)
        neighbors = ops.knn(x.cpu().double(), 6).to(x.device)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=x.dtype == torch.float32):
            out, _ = ops.edge_conv(
                x.requires_grad_(), neighbors, weight, ops.NormParameters(ones, ones)
            )
        return out, *torch.autograd.grad(out, [x, weight], normal(*out.shape).to(x))

    x = on_grid(3, 90, 64, seed=0)
    for ours, theirs in zip(
        run(x.to(either_cuda_backend.device, copy=True)), run(x.double()), strict=True
    ):
        assert_near(ours, theirs, 1e-2)


def test_a_nan_shows_in_a_tensor_core_maximum(cuda_backend):
    x, ones = normal(2, 30, 128).to(cuda_backend.device), torch.ones(2, 5).to(cuda_backend.device)
    x[0, 7, 1] = torch.nan
    with torch.autocast(x.device.type, torch.bfloat16):
        out, _ = ops.pooled_linear(x, x[1, :5], ops.NormParameters(*ones, ones, slope=0.2))
    assert out[0].isnan().all()
    assert out[1].isfinite().all()


def test_knn_refuses_more_neighbors_than_its_lists_hold(either_cuda_backend):
    with pytest.raises(ValueError, match="at most 256, not 257"):
        native_knn(either_cuda_backend, normal(1, 300, 3), 257)


@pytest.mark.parametrize("index", [-1, 20, 2**40])
def test_a_neighbor_out_of_range_is_clamped_and_reported(cuda_backend, index):
    x = normal(2, 20, 4).to(cuda_backend.device).requires_grad_()
    neighbors, ones = ops.knn(x, 3), x.new_ones(6)
    neighbors[1, 19, 2] = index
    out, _ = ops.edge_conv(x, neighbors, normal(6, 8).to(x), ops.NormParameters(ones, ones))
    assert torch.autograd.grad(out.sum(), x)[0].isfinite().all()
    with pytest.raises(IndexError, match="out of range"):
        ops.check_indices(cuda_backend.device)


def test_a_cloud_out_of_range_is_clamped_and_reported(cuda_backend):
    batch = torch.tensor([0, 3])
    views_of(normal(3, 10, 3), EVERY_OPERATION, points=5, batch=batch, device=cuda_backend.device)
    with pytest.raises(IndexError, match="out of range"):
        ops.check_indices(cuda_backend.device)


def test_rounded_products_leave_torchs_precision_as_it_was(cuda_backend):
    before = torch.backends.cuda.matmul.fp32_precision, torch.get_float32_matmul_precision()
    ones = torch.ones(2, 2, device=cuda_backend.device)
    assert (cuda_backend.matmul(ones, ones, cuda_backend.empty(2, 2), bfloat16=True) == 2).all()
    assert before == (
        torch.backends.cuda.matmul.fp32_precision,
        torch.get_float32_matmul_precision(),
    )


@pytest.mark.parametrize("setting", [None, "0", "1"])
def test_tensor_cores_are_used_only_when_asked_for(monkeypatch, setting):
    monkeypatch.delenv("PCSSL_TENSOR_CORES", raising=False)
    if setting:
        monkeypatch.setenv("PCSSL_TENSOR_CORES", setting)
    chosen = cuda.CudaBackend("cuda", None, torch.device("cuda")).tensor_cores
    backend, launched = emulated_backend(tensor_cores=chosen), set()
    launch = backend.launch
    backend.launch = lambda name, *given: (launched.add(name), launch(name, *given))
    with ops.use_backend(backend), torch.autocast("cpu", torch.bfloat16):
        for name, options in (("dgcnn", {"k": 3}), ("pointnet", {})):
            encoders.create(name, widths=(64, 128, 8), **options)(normal(2, 9, 3)).sum().backward()
    own = {"two_pass_knn", "narrow_dense", "narrow_gradient", "rounded_max", "rounded_pool"}
    assert launched & own == (own if setting == "1" else set())


def test_a_gpu_without_kernels_gets_one_warning_and_the_references(monkeypatch, caplog):
    monkeypatch.delitem(backends._BY_DEVICE_TYPE, "cuda", raising=False)
    backends._warn_of_missing_cuda_kernels.cache_clear()
    with FakeTensorMode(), caplog.at_level(logging.WARNING):
        on_gpu = torch.empty(2, 3, device="cuda")
        assert [backends.is_native(on_gpu), backends.is_native(on_gpu)] == [False, False]
    assert ops.backend_name("cuda") == "reference"
    (record,) = caplog.records
    assert "nvcc" in record.getMessage()
