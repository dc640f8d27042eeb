"""What is particular to the CUDA kernels. The other operator tests run on them too."""

import logging

import pytest
import torch
from torch._subclasses import FakeTensorMode

from pcssl import encoders, ops
from pcssl.diagnosis.probes import EVERY_OPERATION
from pcssl.ops import backends
from tests.emulator.backend import emulated_backend
from tests.ops.cases import normal, with_repeats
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


def test_the_order_of_threads_changes_no_bit():
    runs = []
    for order in range(4):
        with ops.use_backend(emulated_backend(order)):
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
def test_knn_over_several_tiles_of_sorted_points(cuda_backend, channels, k):
    x = normal(1, 600, channels)
    x = x[:, x[0, :, 0].argsort()]
    assert_nearest(x, native_knn(cuda_backend, x, k))


def test_knn_refuses_more_neighbors_than_its_lists_hold(cuda_backend):
    with pytest.raises(ValueError, match="at most 256, not 257"):
        native_knn(cuda_backend, normal(1, 300, 3), 257)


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


def test_a_gpu_without_kernels_gets_one_warning_and_the_references(monkeypatch, caplog):
    monkeypatch.delitem(backends._BY_DEVICE_TYPE, "cuda", raising=False)
    backends._warn_of_missing_cuda_kernels.cache_clear()
    with FakeTensorMode(), caplog.at_level(logging.WARNING):
        on_gpu = torch.empty(2, 3, device="cuda")
        assert [backends.is_native(on_gpu), backends.is_native(on_gpu)] == [False, False]
    assert ops.backend_name("cuda") == "reference"
    (record,) = caplog.records
    assert "nvcc" in record.getMessage()
