import json
from types import SimpleNamespace

import pytest
import torch
from typer.testing import CliRunner

import pcssl
from pcssl import ops
from pcssl.cli import app
from pcssl.diagnosis import report
from pcssl.diagnosis.kernels import QUICK, THOROUGH, find_faults
from pcssl.diagnosis.probes import PROBES
from pcssl.native import instruction_sets
from pcssl.ops import cpu, cuda
from tests.emulator.backend import emulated_backend

without_gpu = pytest.mark.skipif(
    torch.cuda.is_available(), reason="describes a machine with no GPU"
)


def spoil(monkeypatch, backend, primitive):
    """Makes one primitive's last output slightly wrong."""
    launch = backend.launch

    def wrong(name, *arguments):
        launch(name, *arguments)
        if name == primitive:
            arguments[-1].view(-1)[-1] += 1

    monkeypatch.setattr(backend, "launch", wrong)
    return backend


def doctor():
    result = CliRunner().invoke(app, ["doctor", "--json"])
    return result.exit_code, json.loads(result.stdout)


def test_a_healthy_machine_passes():
    status, found = doctor()
    assert (status, found["healthy"], found["problems"]) == (0, True, [])
    assert found["versions"]["torch"] == torch.__version__
    assert {f"cpu-{name}" for name in instruction_sets()} <= found["kernels"].keys()
    assert bool(found["cuda_architectures"]) == cuda.is_built()


def test_every_operator_has_a_probe():
    registered = {name for name in dir(torch.ops.pcssl) if name != "name" and name[0] != "_"}
    assert {name.removesuffix("_backward") for name in registered} == PROBES.keys() - {
        "bfloat16",
        "float32",
        "odd_edge_conv",
        "stacked",
        "inference",
    }


def test_the_cuda_sources_pass():
    assert find_faults(emulated_backend(), THOROUGH) == {}


@pytest.mark.parametrize(
    ("primitive", "operator"),
    [
        ("knn", "knn"),
        ("edge_max_gradient", "edge_block"),
        ("edge_activate", "inference"),
        ("invariance", "invariance"),
        ("mixed_moments_gradient", "mixed_moments"),
        ("views", "views"),
    ],
)
def test_a_wrong_kernel_is_found_in_any_mode(monkeypatch, primitive, operator):
    with torch.inference_mode(), torch.autocast("cpu"):
        faults = find_faults(spoil(monkeypatch, cpu.cpu_backend(), primitive), QUICK)
    assert list(faults) == [operator]


def test_doctor_names_a_wrong_kernel_and_the_cure(monkeypatch):
    spoil(monkeypatch, cpu.cpu_backend("baseline"), "invariance")
    result = CliRunner().invoke(app, ["doctor"])
    assert result.exit_code == 1
    assert "cpu-baseline  FAILED: invariance" in result.stdout
    assert "PCSSL_CPU" in result.stdout


def test_a_wrong_cuda_kernel_stops_a_run_before_it_writes(monkeypatch, tmp_path):
    backend = spoil(monkeypatch, emulated_backend(), "edge_gradient")
    with ops.use_backend(backend), pytest.raises(pcssl.PcsslError, match="kernel edge_conv fails"):
        pcssl.pretrain("pointsmile", out=tmp_path / "run", device="cpu")
    assert not (tmp_path / "run").exists()


@without_gpu
def test_a_gpu_without_kernels_is_a_problem(monkeypatch):
    gpu = SimpleNamespace(name="Mock GPU", major=9, minor=0, total_memory=80 << 30)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: gpu)
    monkeypatch.setattr(cuda, "is_built", lambda: False)
    monkeypatch.setattr(report, "THOROUGH", ())
    status, found = doctor()
    assert (status, found["gpus"]) == (1, ["Mock GPU (sm_90, 80 GiB)"])
    assert "nvcc" in found["problems"][0]


@without_gpu
def test_a_gpu_that_torch_cannot_see_is_a_problem(monkeypatch, tmp_path):
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\necho 'GPU 0: Mock GPU'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(report, "THOROUGH", ())
    status, found = doctor()
    assert status == 1
    assert "torch sees none" in found["problems"][0]


def test_architectures_are_named_as_nvcc_names_them(monkeypatch):
    module = SimpleNamespace(architectures="75-real 80 90a-real")
    monkeypatch.setattr(cuda, "cuda_module", lambda: module)
    assert cuda.architectures() == ["sm_75", "sm_80", "sm_90a", "compute_80"]
