"""The operators as torch sees them, and the checks at the border to C++."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from pcssl import ops
from pcssl.augment.policy import ViewPolicy
from pcssl.augment.views import policy_row
from pcssl.errors import PcsslError
from pcssl.native import instruction_sets
from pcssl.ops import cpu
from tests.ops.cases import normal


def leaf(*shape, seed=0):
    return normal(*shape, seed=seed).requires_grad_()


def layer_arguments(inputs, features, frozen, stages=1):
    weights = leaf(7, features), leaf(7, 7)
    parameters = [t for w in weights[:stages] for t in (w, leaf(7, seed=1), leaf(7, seed=2))]
    return (
        inputs,
        parameters,
        [normal(2, 7).abs() for _ in range(stages * frozen)],
        [1e-5] * stages,
        [0.2] * stages,
        False,
        True,
    )


def samples():
    for frozen in (False, True):
        graph = ops.knn(normal(2, 9, 4), 3)
        yield "linear_norm", layer_arguments([leaf(9, 4)], 4, frozen)
        yield "edge_conv", layer_arguments([leaf(2, 9, 4), graph], 8, frozen)
        yield "edge_block", layer_arguments([leaf(2, 9, 4), graph], 8, frozen, stages=2)
        yield "pooled_linear_max", layer_arguments([leaf(2, 9, 4)], 4, frozen)
        yield "pooled_linear_max_mean", layer_arguments([leaf(2, 9, 4), leaf(2, 9, 1)], 5, frozen)
    offset_inputs = [leaf(2, 9, 3), leaf(2, 9, 1), leaf(2, 7)]
    yield "linear_norm", layer_arguments(offset_inputs, 4, False, stages=2)
    for name in ("pooled_linear_max", "pooled_linear_max_mean"):
        yield name, layer_arguments([leaf(2, 9, 4)], 4, False, stages=2)
    yield "uniform", (3, torch.tensor(1), 16, 5)
    yield "linear", (leaf(5, 3), leaf(3, 4))
    yield "dropout", (leaf(2, 3, 5), 0.5, torch.tensor(1), 3, 64, 0)
    yield "point_max", (leaf(2, 9, 4),)
    yield "knn", (normal(2, 9, 4), 3, False)
    yield "farthest_points", (normal(2, 9, 3), 4)
    yield "mixed_moments", (leaf(6, 9), [2, 3])
    yield "invariance", (leaf(6, 9), leaf(6, 9, seed=1))
    policies = policy_row(ViewPolicy(crop_probability=1, jitter_sigma=0.1)).repeat(2, 1)
    batch, hard = torch.tensor([2, 0]), torch.tensor([True, False])
    yield "views", (normal(3, 20, 3), batch, hard, policies, torch.tensor(1), 5, 8, 2, 0)


@pytest.mark.parametrize(
    ("name", "arguments"), list(samples()), ids=[name for name, _ in samples()]
)
def test_opcheck(name, arguments):
    results = torch.library.opcheck(getattr(torch.ops.pcssl, name).default, arguments)
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("x", "out", "message"),
    [
        (normal(2, 9, 4).double(), (2, 9, 3), "x must be torch.float32, not torch.float64"),
        (normal(2, 4, 9).mT, (2, 9, 3), "x must be contiguous"),
        (normal(9, 4), (2, 9, 3), r"x must be of shape \(any, any, any\)"),
        (normal(2, 9, 4), (2, 8, 3), r"neighbors must be of shape \(2, 9, any\)"),
        (normal(2, 9, 4), (2, 9, 10), "k must be between 1 and 9, not 10"),
        (torch.empty(2, 9, 4, device="meta"), (2, 9, 3), "x must be on cpu, not meta"),
    ],
)
def test_native_code_checks_tensors_before_it_reads_them(x, out, message):
    with pytest.raises(ValueError, match=message):
        cpu.cpu_backend().launch("knn", x, torch.empty(out, dtype=torch.int64))


def test_the_fastest_instruction_set_is_the_default(monkeypatch):
    monkeypatch.delenv("PCSSL_CPU", raising=False)
    assert cpu.cpu_backend.__wrapped__().name == f"cpu-{instruction_sets()[0]}"
    monkeypatch.setenv("PCSSL_CPU", "Baseline")
    assert cpu.cpu_backend.__wrapped__().name == "cpu-baseline"
    monkeypatch.setenv("PCSSL_CPU", "sse9")
    with pytest.raises(PcsslError, match="PCSSL_CPU is 'sse9'"):
        cpu.cpu_backend.__wrapped__()


def test_a_missing_module_is_an_error_and_no_slow_path(monkeypatch):
    monkeypatch.setitem(sys.modules, "_pcssl_baseline", None)
    with pytest.raises(PcsslError, match=r"pip install \."):
        cpu.cpu_backend.__wrapped__()


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux")
def test_the_kernels_share_torchs_openmp_and_do_not_import_its_compiler():
    script = (
        "import sys, torch, pcssl.encoders\n"
        "pcssl.encoders.create('dgcnn')(torch.randn(2, 30, 3)).sum().backward()\n"
        "paths = {line.split()[-1] for line in open('/proc/self/maps')}\n"
        "runtimes = [p for p in paths if any(n in p for n in ('libgomp', 'libiomp', 'libomp'))]\n"
        "print(len(runtimes), 'torch._dynamo' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, env=os.environ)
    assert printed.split() == ["1", "False"]
