"""The table that picks a back end for a tensor, and what every back end offers the operators."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from pcssl.errors import PcsslError, nearest_hint
from pcssl.ops.memory import cpu_blocks


class Context(NamedTuple):
    """What a native function needs beside its tensors (csrc/module/call.h reads it)."""

    device: torch.device
    threads: int = 1
    stream: int = 0
    bad_index: Tensor | None = None
    allocate: Callable[[int], Tensor] | None = None


class Backend:
    """A compiled module's primitives, with allocation and dense products to suit its device."""

    def __init__(self, name: str, module: ModuleType, device: torch.device) -> None:
        self.name, self.module, self.device = name, module, device

    def context(self) -> Context:
        raise NotImplementedError

    def piece_bytes(self) -> int:
        """How large an intermediate tensor may grow before the work is cut into pieces."""
        raise NotImplementedError

    def matmul(
        self, a: Tensor, b: Tensor, out: Tensor, *, add: bool = False, bfloat16: bool = False
    ) -> Tensor:
        """Write a @ b to `out`, or add it. With `bfloat16` the factors may be rounded."""
        raise NotImplementedError

    def product_max(self, x: Tensor, w: Tensor, bfloat16: bool) -> tuple[Tensor, Tensor]:
        """The maxima over points of x @ w, and the first points that reach them."""
        raise NotImplementedError

    def launch(self, primitive: str, *arguments: Any) -> None:
        getattr(self.module, primitive)(self.context(), *arguments)

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def pieces(self, count: int, floats_each: int) -> list[slice]:
        """Cut range(count) into even pieces, of which the first is a largest."""
        fitting = max(1, self.piece_bytes() // (4 * floats_each))
        size = -(-count // -(-count // fitting)) if count else 1
        return [slice(start, min(start + size, count)) for start in range(0, max(count, 1), size)]


class CpuBackend(Backend):
    def __init__(self, instruction_set: str, module: ModuleType) -> None:
        super().__init__(f"cpu-{instruction_set}", module, torch.device("cpu"))

    def context(self) -> Context:
        return Context(self.device, torch.get_num_threads())

    def piece_bytes(self) -> int:
        return (3 << 20) * torch.get_num_threads()  # about a core's share of the last cache

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return cpu_blocks.empty(shape, dtype)

    def matmul(
        self, a: Tensor, b: Tensor, out: Tensor, *, add: bool = False, bfloat16: bool = False
    ) -> Tensor:
        self.launch("matmul", a, b, out, add, bfloat16)
        return out

    def product_max(self, x: Tensor, w: Tensor, bfloat16: bool) -> tuple[Tensor, Tensor]:
        maxima = self.empty(len(x), w.shape[1])
        argmax = self.empty(*maxima.shape, dtype=torch.int32)
        self.launch("product_max", x, w, bfloat16, maxima, argmax)
        return maxima, argmax


def _cpu_module(instruction_set: str) -> ModuleType:
    try:
        return import_module(f"_pcssl_{instruction_set}")
    except ImportError as error:
        raise PcsslError(
            f"pcssl's compiled kernels cannot be loaded ({error}). "
            "Build them with `pip install .` in the source folder."
        ) from error


def instruction_sets() -> list[str]:
    """Those that this processor has kernels for, fastest first."""
    return list(_cpu_module("baseline").instruction_sets())


@cache
def cpu_backend(instruction_set: str | None = None) -> CpuBackend:
    """By default the one that PCSSL_CPU names, or else the fastest."""
    known = instruction_sets()
    name = instruction_set or os.environ.get("PCSSL_CPU", "").lower() or known[0]
    if name not in known:
        raise PcsslError(
            f"PCSSL_CPU is '{name}', which this processor cannot run.{nearest_hint(name, known)} "
            f"Unset it, or choose from: {', '.join(known)}."
        )
    return CpuBackend(name, _cpu_module(name))


_BY_DEVICE_TYPE: dict[str, Callable[[torch.device], Backend | None]] = {
    "cpu": lambda _: cpu_backend(),
}
_chosen: Backend | Literal["reference"] | None = None


@contextmanager
def use_backend(backend: Backend | Literal["reference"]) -> Iterator[None]:
    """Run every operator, in all threads, on one back end or as its PyTorch reference."""
    global _chosen
    if not isinstance(backend, Backend) and backend != "reference":
        raise ValueError(f"backend must be a Backend or 'reference', not {backend!r}")
    outer, _chosen = _chosen, backend
    try:
        yield
    finally:
        _chosen = outer


def find_backend(device: torch.device) -> Backend | None:
    """The back end for tensors on `device`, or None where the references serve."""
    if _chosen == "reference":
        return None
    if _chosen is not None and _chosen.device.type == device.type:
        return _chosen
    find = _BY_DEVICE_TYPE.get(device.type)
    return find(device) if find else None


def backend_of(tensor: Tensor) -> Backend:
    """The back end that an operator's kernel runs on."""
    backend = find_backend(tensor.device)
    if backend is None:
        raise RuntimeError(
            f"torch.ops.pcssl has no kernels in use on {tensor.device}; "
            "the functions of pcssl.ops fall back on the references"
        )
    return backend


def is_native(tensor: Tensor) -> bool:
    """Whether a kernel takes this input. The references serve float64 and other devices."""
    # Kept simple enough for torch.compile to trace.
    served = tensor.device.type in _BY_DEVICE_TYPE and not isinstance(_chosen, str)
    return served and tensor.dtype != torch.float64


def backend_name(device: torch.device | str) -> str:
    """What float32 tensors on `device` run on: "cpu-avx2" or "reference", for example."""
    backend = find_backend(torch.device(device))
    return backend.name if backend else "reference"
