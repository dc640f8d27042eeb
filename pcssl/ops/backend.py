"""What every back end offers the operators."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Context(NamedTuple):
    """What a native function needs beside its tensors (csrc/module/call.h reads it)."""

    device: torch.device
    threads: int = 1
    stream: int = 0
    bad_index: Tensor | None = None
    allocate: Callable[[int], Tensor] | None = None


class EdgeGraph(NamedTuple):
    """An edge's row is the activation of P_j + Q_i, less `centre`."""

    pq: Tensor
    neighbors: Tensor
    affine: Tensor
    slope: float
    centre: Tensor


class RowGradient(NamedTuple):
    """The gradient at a row x is x mixing + offset, plus `direct` times the weights it has won."""

    weight: Tensor
    direct: Tensor
    argmax: Tensor
    mixing: Tensor
    offset: Tensor
    bfloat16: bool


class Backend(ABC):
    """A compiled module's primitives, with allocation and dense products to suit its device."""

    def __init__(self, name: str, module: ModuleType, device: torch.device) -> None:
        self.name, self.module, self.device = name, module, device

    @abstractmethod
    def context(self) -> Context: ...

    @abstractmethod
    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor: ...

    @abstractmethod
    def piece_bytes(self) -> int:
        """How large an intermediate tensor may grow before the work is cut into pieces."""

    @abstractmethod
    def matmul(
        self, a: Tensor, b: Tensor, out: Tensor, *, add: bool = False, bfloat16: bool = False
    ) -> Tensor:
        """Write a @ b to `out`, or add it. With `bfloat16` the factors may be rounded that far."""

    @abstractmethod
    def product_max(self, x: Tensor, w: Tensor, bfloat16: bool) -> tuple[Tensor, Tensor]:
        """The maxima over points of x @ w, and the first points that reach them."""

    @abstractmethod
    def edge_max(
        self, graph: EdgeGraph, w: Tensor, bfloat16: bool, scatter: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """product_max over each point's rows. `scatter` is as in EdgeMax."""

    @abstractmethod
    def edge_max_gradient(self, graph: EdgeGraph, terms: RowGradient, at_weight: Tensor) -> Tensor:
        """The gated gradients summed at [P | Q]. The winners' rows are added to `at_weight`."""

    def column_sums(self, rows: Tensor) -> Tensor:
        sums = self.empty(2, rows.shape[-1], dtype=torch.float64)
        self.launch("column_sums", rows.flatten(0, -2), sums)
        return sums[0]

    def row_gradient(
        self, x: Tensor, groups: slice, terms: RowGradient, out: Tensor, at_weight: Tensor
    ) -> None:
        """Write the gradient at x (G, n, K), these `groups` of all, and add to the weight's."""
        self.matmul(x.flatten(0, 1), terms.mixing, out.flatten(0, 1), bfloat16=terms.bfloat16)
        winners = terms.weight, terms.direct[groups], terms.argmax[groups]
        self.launch("winner_gradient", x, *winners, terms.offset, out, at_weight)

    def launch(self, primitive: str, *arguments: Any) -> None:
        getattr(self.module, primitive)(self.context(), *arguments)

    def pool(self, y: Tensor, affine: Tensor, slope: float) -> tuple[Tensor, Tensor]:
        """The results of csrc/pooled_linear/pooled_linear.h's Pool."""
        pooled = self.empty(4, len(y), y.shape[2])
        argmax = self.empty(len(y), y.shape[2], dtype=torch.int32)
        self.launch("pool", y, affine, slope, pooled, argmax)
        return pooled, argmax

    def pieces(self, count: int, floats_each: int) -> list[slice]:
        """Cut range(count) into even pieces, of which the first is a largest."""
        fitting = max(1, self.piece_bytes() // (4 * floats_each))
        size = math.ceil(count / math.ceil(count / fitting)) if count else 1
        return [slice(start, min(start + size, count)) for start in range(0, max(count, 1), size)]
