"""Registers operators as torch.ops.pcssl.*."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

_library = torch.library.Library("pcssl", "DEF")


def _refuse_second_derivative(ctx: Any, *gradients: Tensor) -> None:
    raise RuntimeError(
        "pcssl's kernels have no second derivative: "
        "run the forward pass under pcssl.ops.use_backend('reference')"
    )


def define(
    name: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    *,
    backward: Callable[..., Any] = _refuse_second_derivative,
    setup_context: Callable[..., None] | None = None,
) -> Any:
    """Register `kernel`, whose annotations give the schema, and return the operator.

    Under autocast its half-precision inputs become float32. torch.library.custom_op is not used
    because its first call imports the compiler, which takes seconds.
    """
    qualified = f"pcssl::{name}"
    _library.define(name + torch.library.infer_schema(kernel, mutates_args=()))
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(qualified, fake, lib=_library)
    torch.library.register_autograd(qualified, backward, setup_context=setup_context, lib=_library)
    for device_type in ("cpu", "cuda"):
        torch.library.register_autocast(qualified, device_type, torch.float32, lib=_library)
    return getattr(torch.ops.pcssl, name).default


def widened(tensor: Tensor) -> Tensor:
    """As float32, unless it is float64 already."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def without_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    return torch.autocast(tensor.device.type, enabled=False)


def under_bfloat16_autocast(tensor: Tensor) -> bool:
    kind = tensor.device.type
    return torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) == torch.bfloat16


def require_shape(name: str, tensor: Tensor, axes: str) -> None:
    """Check the number of `axes`, given as "B, N, C", and that none after the first is empty."""
    if tensor.ndim != len(axes.split(",")) or 0 in tensor.shape[1:]:
        raise ValueError(f"{name} must have shape ({axes}), not {tuple(tensor.shape)}")
