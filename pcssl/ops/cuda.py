"""The CUDA back end. Its large dense products go to torch."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, Literal

import torch
from torch import Tensor

from pcssl.errors import PcsslError
from pcssl.ops.backend import Context, Rows
from pcssl.ops.tensor_cores import TensorCoreBackend

REINSTALL = "run `pip install --force-reinstall --no-deps .` in pcssl's source folder"
NOT_BUILT = (
    "pcssl was built without its CUDA kernels, so the GPU runs the PyTorch references, which are "
    "slower and need far more memory. To build the kernels, put the CUDA toolkit's nvcc on PATH "
    f"and {REINSTALL}."
)


class CudaBackend(TensorCoreBackend):
    def __init__(self, name: str, module: ModuleType, device: torch.device) -> None:
        super().__init__(name, module, device)
        # Off by default until these kernels have passed their tests on a GPU.
        self.tensor_cores = os.environ.get("PCSSL_TENSOR_CORES") == "1"

    @cached_property
    def bad_index(self) -> Tensor:
        # A tensor made in inference mode could not be cleared outside it.
        with torch.inference_mode(False):
            return torch.zeros((), dtype=torch.int32, device=self.device)

    @cached_property
    def has_bfloat16(self) -> bool:
        return torch.cuda.get_device_capability(self.device) >= (8, 0)

    @cached_property
    def splits_float32(self) -> bool:
        # The data centres' GPUs. They also have the shared memory for three limbs.
        return torch.cuda.get_device_capability(self.device) in ((8, 0), (9, 0), (10, 0))

    def context(self) -> Context:
        stream = torch.cuda.current_stream(self.device).cuda_stream
        return Context(
            self.device, 1, stream, self.bad_index, partial(self.empty, dtype=torch.uint8)
        )

    def launch(self, primitive: str, *arguments: Any) -> None:
        with torch.cuda.device(self.device):  # gives the caller's current device back
            super().launch(primitive, *arguments)

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def piece_bytes(self) -> int:
        return 128 << 20  # bounds memory, and still fills the largest GPUs

    def matmul(
        self, a: Tensor, b: Tensor, out: Tensor, *, add: bool = False, bfloat16: bool = False
    ) -> Tensor:
        if a.dtype != out.dtype:
            product = torch.mm(a, b, out_dtype=out.dtype)
            return out.add_(product) if add else out.copy_(product)
        # TensorFloat-32 rounds less than bfloat16, and needs no converted copy of the factors.
        with _product_precision("tf32" if bfloat16 else "ieee"):
            return torch.addmm(out, a, b, beta=int(add), out=out)

    def _copy(self, x: Rows, to: Tensor) -> None:
        self.launch("copy_rows", x.parts[0], x.affine, x.slope, x.centre, to)


_precision_lock = threading.Lock()


@contextmanager
def _product_precision(precision: Literal["ieee", "tf32"]) -> Iterator[None]:
    """torch has one such setting for all threads, so they take turns."""
    settings = torch.backends.cuda.matmul
    with _precision_lock:
        before, settings.fp32_precision = settings.fp32_precision, precision
        try:
            yield
        finally:
            settings.fp32_precision = before


def is_built() -> bool:
    return find_spec("_pcssl_cuda") is not None


def cuda_module() -> ModuleType:
    try:
        return import_module("_pcssl_cuda")
    except ImportError as error:
        raise PcsslError(
            f"pcssl's CUDA kernels cannot be loaded ({error}). To build them again, {REINSTALL}."
        ) from error


def architectures() -> list[str]:
    """What the module holds: sm_90 is machine code, and compute_80 is PTX for that GPU or later."""
    entries = [entry.partition("-") for entry in cuda_module().architectures.split()]
    machine_code = [f"sm_{number}" for number, _, kind in entries if kind != "virtual"]
    return machine_code + [f"compute_{number}" for number, _, kind in entries if kind != "real"]


@cache
def _backend_at(index: int) -> CudaBackend:
    return CudaBackend("cuda", cuda_module(), torch.device("cuda", index))


def cuda_backend(device: torch.device) -> CudaBackend:
    return _backend_at(torch.cuda.current_device() if device.index is None else device.index)
