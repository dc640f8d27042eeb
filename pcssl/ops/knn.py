"""Batched k nearest neighbours."""

import torch
from torch import Tensor

from pcssl.ops import portable
from pcssl.ops.backends import backend_of, is_native
from pcssl.ops.library import (
    define,
    require_shape,
    under_bfloat16_autocast,
    widened,
    without_autocast,
)

_REFERENCE_DISTANCES = 1 << 24  # held at once


def knn(x: Tensor, k: int) -> Tensor:
    """The k nearest points of each point of x (B, N, C), as int64 indices (B, N, k).

    Slot 0 is the point itself. The others are nearest first, equal distances by lower index.
    Every row holds k distinct valid indices, even where coordinates are not finite. Under bfloat16
    autocast, a GPU's tensor cores take points of more than four channels in float16.
    """
    require_shape("x", x, "B, N, C")
    if not 1 <= k <= x.shape[1]:
        raise ValueError(f"k must be between 1 and the number of points, {x.shape[1]}, not {k}")
    x = widened(x.detach())
    if not is_native(x):
        return reference(x, k)
    neighbors: Tensor = _operator(x, k, under_bfloat16_autocast(x))
    return neighbors


def reference(x: Tensor, k: int) -> Tensor:
    if torch.compiler.is_exporting():
        return portable.knn(x, k)
    clouds, points, _ = x.shape
    everyone = torch.arange(points, device=x.device)
    parts = []
    for queries in everyone.split(max(1, _REFERENCE_DISTANCES // max(1, clouds * points))):
        with without_autocast(x):
            distances = torch.cdist(x[:, queries], x, compute_mode="donot_use_mm_for_euclid_dist")
        distances = distances.masked_fill(queries[:, None] == everyone, -1)
        parts.append(distances.argsort(dim=-1, stable=True)[..., :k].contiguous())
    return torch.cat(parts, dim=1)


def _kernel(x: Tensor, k: int, rounded: bool) -> Tensor:
    backend = backend_of(x)
    neighbors = backend.empty(*x.shape[:2], k, dtype=torch.int64)
    backend.knn(x.contiguous(), rounded, neighbors)
    return neighbors


def _fake(x: Tensor, k: int, rounded: bool) -> Tensor:
    return x.new_empty(*x.shape[:2], k, dtype=torch.int64)


_operator = define("knn", _kernel, _fake)
