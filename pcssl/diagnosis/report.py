"""What `pcssl doctor` finds."""

import platform
import shutil
import subprocess
from dataclasses import dataclass, field
from importlib.metadata import version

import torch

from pcssl import __version__
from pcssl.diagnosis.kernels import THOROUGH, describe, find_faults
from pcssl.errors import PcsslError
from pcssl.native import instruction_sets
from pcssl.ops import cpu, cuda
from pcssl.ops.backend import Backend

_LIBRARIES = ("numpy", "scikit-learn", "h5py", "safetensors", "pydantic", "typer")


@dataclass
class Report:
    """`kernels` maps each back end that was checked to its failing operators."""

    versions: dict[str, str]
    threads: int
    instruction_set: str | None = None
    cuda_toolkit: str | None = None
    cuda_architectures: list[str] = field(default_factory=list)
    gpus: list[str] = field(default_factory=list)
    kernels: dict[str, dict[str, str]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def examine() -> Report:
    versions = {"pcssl": __version__, "python": platform.python_version()}
    versions["torch"] = str(torch.__version__)  # unlike its metadata, this names the CUDA build
    report = Report(
        versions | {name: version(name) for name in _LIBRARIES}, torch.get_num_threads()
    )
    for examine_part in (_examine_cpu, _examine_gpus, _examine_cuda_kernels):
        try:
            examine_part(report)
        except PcsslError as error:
            report.problems.append(str(error))
    return report


def _check(report: Report, label: str, backend: Backend) -> None:
    faults = report.kernels[label] = find_faults(backend, THOROUGH)
    if faults:
        report.problems.append(describe(backend, faults))


def _examine_cpu(report: Report) -> None:
    report.instruction_set = cpu.cpu_backend().name.removeprefix("cpu-")
    for backend in map(cpu.cpu_backend, instruction_sets()):
        _check(report, backend.name, backend)


def _examine_gpus(report: Report) -> None:
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        gpu = torch.cuda.get_device_properties(index)
        gigabytes = gpu.total_memory / 2**30
        report.gpus.append(f"{gpu.name} (sm_{gpu.major}{gpu.minor}, {gigabytes:.0f} GiB)")
    if not report.gpus and _driver_sees_a_gpu():
        cure = (
            "Install a CUDA build of torch."
            if torch.version.cuda is None
            else (
                f"Check CUDA_VISIBLE_DEVICES, and that the driver runs CUDA {torch.version.cuda}."
            )
        )
        raise PcsslError(f"The NVIDIA driver lists a GPU, but torch sees none. {cure}")


def _driver_sees_a_gpu() -> bool:
    tool = shutil.which("nvidia-smi")
    return tool is not None and b"GPU 0" in subprocess.run([tool, "-L"], capture_output=True).stdout


def _examine_cuda_kernels(report: Report) -> None:
    if not cuda.is_built():
        if report.gpus:
            raise PcsslError(cuda.NOT_BUILT)
        return
    report.cuda_toolkit, report.cuda_architectures = (
        cuda.cuda_module().toolkit,
        cuda.architectures(),
    )
    for index in range(len(report.gpus)):
        _check(report, f"cuda:{index}", cuda.cuda_backend(torch.device("cuda", index)))
