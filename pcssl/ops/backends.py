"""The table that picks a back end for a tensor."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Literal

import torch
from torch import Tensor
from torch.autograd import forward_ad

from pcssl.ops import cuda
from pcssl.ops.backend import Backend
from pcssl.ops.cpu import cpu_backend

_BY_DEVICE_TYPE: dict[str, Callable[[torch.device], Backend]] = {"cpu": lambda _: cpu_backend()}
if cuda.is_built():
    _BY_DEVICE_TYPE["cuda"] = cuda.cuda_backend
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


@cache
def _warn_of_missing_cuda_kernels() -> None:
    logging.getLogger(__name__).warning("Warning: %s", cuda.NOT_BUILT)


def is_native(tensor: Tensor) -> bool:
    """Whether a kernel takes this input. The references serve float64 and other devices."""
    # Kept simple enough for torch.compile to trace.
    served = tensor.device.type in _BY_DEVICE_TYPE and not isinstance(_chosen, str)
    if tensor.is_cuda and "cuda" not in _BY_DEVICE_TYPE and not torch.compiler.is_compiling():
        _warn_of_missing_cuda_kernels()
    # torch.library's autograd would give a zero tangent in forward mode, and fail under torch.func.
    transformed = forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
    return served and not transformed and tensor.dtype != torch.float64


def backend_name(device: torch.device | str) -> str:
    """What float32 tensors on `device` run on: "cpu-avx2" or "reference", for example."""
    backend = find_backend(torch.device(device))
    return backend.name if backend else "reference"


def check_indices(device: torch.device) -> None:
    """Raise IndexError if a kernel on `device` has met an index out of range since the last check.

    CPU kernels raise at once. CUDA kernels clamp the index, and this waits for them.
    """
    backend = find_backend(device)
    flag = backend.context().bad_index if backend else None
    if flag is not None and flag.item():
        flag.zero_()
        raise IndexError(f"a pcssl kernel on {device} was given an index out of range")
