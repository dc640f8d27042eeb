"""Checks a back end's kernels against the references."""

from collections.abc import Iterable
from functools import cache

import torch
from torch import Tensor

from pcssl import ops
from pcssl.diagnosis.probes import PROBES, ROUNDED, Inputs, Size
from pcssl.errors import PcsslError
from pcssl.ops import cuda
from pcssl.ops.backend import Backend
from pcssl.ops.backends import find_backend

# Several tiles of points, and enough channels for the paths that training takes.
QUICK = (Size(points=300, width=132),)
THOROUGH = (*QUICK, Size(points=602, width=23, k=70), Size(points=64, width=24, frozen=True))
_TOLERANCE, _ROUNDED_TOLERANCE = 1e-4, 3e-2


def find_faults(backend: Backend, sizes: Iterable[Size]) -> dict[str, str]:
    """What is wrong with each operator that fails, by name."""
    faults = {}
    # The caller may be in any of torch's modes.
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(backend.device.type, enabled=False),
    ):
        for size in sizes:
            for name in PROBES:
                if fault := _fault(backend, name, size):
                    faults[name] = fault
    return faults


def _fault(backend: Backend, name: str, size: Size) -> str | None:
    with ops.use_backend("reference"):
        expected = PROBES[name](Inputs(torch.device("cpu"), torch.float64, size))
    try:
        with ops.use_backend(backend):
            found = [t.cpu() for t in PROBES[name](Inputs(backend.device, torch.float32, size))]
            ops.check_indices(backend.device)
    except (RuntimeError, IndexError) as error:
        return str(error).splitlines()[0]
    tolerance = _ROUNDED_TOLERANCE if name == ROUNDED else _TOLERANCE
    if all(_agree(*pair, tolerance) for pair in zip(found, expected, strict=True)):
        return None
    return "its result differs from the reference's"


def _agree(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    if not expected.is_floating_point():
        return torch.equal(found, expected)
    return bool((found - expected).abs().max() <= tolerance * expected.abs().max())


def describe(backend: Backend, faults: dict[str, str]) -> str:
    """The first fault of a back end, and the cure for it."""
    name, fault = next(iter(faults.items()))
    others = f" {len(faults) - 1} more operators fail too." if len(faults) > 1 else ""
    cure = _cure(backend, fault)
    return f"The {backend.name} kernel {name} fails on {backend.device}: {fault}.{others} {cure}"


def _cure(backend: Backend, fault: str) -> str:
    if not isinstance(backend, cuda.CudaBackend):
        return "Choose another instruction set with PCSSL_CPU, and report this to pcssl."
    if "out of memory" in fault:
        return "Free some of that GPU's memory, or choose another with --device."
    if "driver" in fault or "toolchain" in fault:
        return f"Update the NVIDIA driver, or use an older CUDA toolkit and {cuda.REINSTALL}."
    if "no kernel image" in fault:
        major, minor = torch.cuda.get_device_capability(backend.device)
        return f"Set TORCH_CUDA_ARCH_LIST={major}.{minor} and {cuda.REINSTALL}."
    return (
        "Report this to pcssl with the output of `pcssl doctor`. Meanwhile pass --device cpu, "
        f"or, for the references on the GPU, set PCSSL_CUDA=0 and {cuda.REINSTALL}."
    )


def require_correct_kernels(device: torch.device) -> None:
    """Before a GPU's first use: drivers and compilers vary more than any test can cover."""
    backend = find_backend(device)
    if isinstance(backend, cuda.CudaBackend):
        _require_once(backend)


@cache
def _require_once(backend: Backend) -> None:
    if faults := find_faults(backend, QUICK):
        raise PcsslError(describe(backend, faults))
