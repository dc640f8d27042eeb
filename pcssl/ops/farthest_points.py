"""Farthest-point sampling."""

import torch
from torch import Tensor

from pcssl.ops.backends import backend_of, is_native
from pcssl.ops.cpu import CpuBackend, cpu_backend
from pcssl.ops.library import define, require_shape, widened


def farthest_points(xyz: Tensor, count: int) -> Tensor:
    """`count` evenly spread points of each cloud in xyz (B, N, 3), as int64 indices (B, count).

    The first is point 0, and each next one is the farthest from those chosen, equal distances by
    lower index. The indices are distinct. The kernel is for the CPU; the reference serves a GPU.
    """
    require_shape("xyz", xyz, "B, N, 3")
    if xyz.shape[2] != 3:
        raise ValueError(f"xyz must have shape (B, N, 3), not {tuple(xyz.shape)}")
    if not 1 <= count <= xyz.shape[1]:
        raise ValueError(
            f"count must be between 1 and the number of points, {xyz.shape[1]}, not {count}"
        )
    xyz = widened(xyz.detach())
    chosen: Tensor = (_operator if xyz.is_cpu and is_native(xyz) else reference)(xyz, count)
    return chosen


def reference(xyz: Tensor, count: int) -> Tensor:
    nearest = torch.zeros_like(xyz[..., 0]).masked_fill(xyz.isfinite().all(2), torch.inf)
    chosen = [xyz.new_zeros(len(xyz), 1, dtype=torch.int64)]
    for _ in range(count - 1):
        latest = chosen[-1]
        dx, dy, dz = (xyz - xyz.take_along_dim(latest[..., None], dim=1)).unbind(2)
        nearest = torch.fmin(nearest, dx * dx + dy * dy + dz * dz).scatter(1, latest, -1)
        chosen.append(nearest.argmax(1, keepdim=True))
    return torch.cat(chosen, dim=1)


def _kernel(xyz: Tensor, count: int) -> Tensor:
    chosen = _fake(xyz, count)
    stored = xyz.detach().contiguous().numpy()
    backend = backend_of(xyz)
    module = (backend if isinstance(backend, CpuBackend) else cpu_backend()).module
    module.farthest_points(stored, chosen.numpy(), torch.get_num_threads())
    return chosen


def _fake(xyz: Tensor, count: int) -> Tensor:
    return xyz.new_empty(xyz.shape[0], count, dtype=torch.int64)


_operator = define("farthest_points", _kernel, _fake)
