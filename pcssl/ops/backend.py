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


class Rows(NamedTuple):
    """A layer's input: the (M, K_i) `parts` side by side, after any activation, less `centre`.

    Only a single part may have an activation. `offsets` (B, C) go with it to `dense`, which adds
    each cloud's to its rows of the product.
    """

    parts: list[Tensor]
    affine: Tensor | None = None
    slope: float = 1.0
    centre: Tensor | None = None
    offsets: Tensor | None = None

    @property
    def width(self) -> int:
        return sum(part.shape[1] for part in self.parts)

    def take(self, rows: slice) -> "Rows":
        return self._replace(parts=[part[rows] for part in self.parts])


class Upstream(NamedTuple):
    """The `gradient` at a linear map's output or, given that output `y`, at its activation.

    With `argmax` it is (B, 2C), at each cloud's largest and mean activations.
    """

    gradient: Tensor
    y: Tensor | None = None
    affine: Tensor | None = None
    slope: float = 1.0
    corrections: Tensor | None = None
    argmax: Tensor | None = None


class InputGradient(NamedTuple):
    """Room for the gradients at Rows' `parts`, if wanted, and `offsets`.

    Rows with an activation give its `sums`, as from `gradient_sums`.
    """

    parts: list[Tensor]
    sums: Tensor | None = None
    offsets: Tensor | None = None


class Maxima(NamedTuple):
    """Each group's largest `values`, and the first of its `rows` to reach them."""

    values: Tensor
    rows: Tensor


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
    def dense(
        self, x: Rows, weight: Tensor, bfloat16: bool, y: Tensor, sums: Tensor | None = None
    ) -> None:
        """Write y = x weight^T, and the (2, C) `sums` of y and of its square."""

    @abstractmethod
    def dense_gradient(
        self, x: Rows, weight: Tensor, upstream: Upstream, bfloat16: bool, at_x: InputGradient
    ) -> Tensor:
        """Write `at_x`, and return the weight's gradient."""

    @abstractmethod
    def dense_pool(
        self, x: Rows, weight: Tensor, bfloat16: bool, clouds: int, affine: Tensor, slope: float
    ) -> Tensor:
        """The first result of `pool` for x weight^T, which never exists whole."""

    @abstractmethod
    def product_max(
        self, x: Rows, w: Tensor, bfloat16: bool, found: Maxima, scatter: Tensor | None
    ) -> None:
        """Write the maxima of x @ w over equal groups of rows.

        `scatter` (K + 1, K) gets the sum of the rows' outer products, then that of the rows.
        """

    @abstractmethod
    def product_max_gradient(
        self, x: Rows, terms: RowGradient, at_weight: Tensor, at_x: InputGradient
    ) -> None:
        """Write `at_x`, and add the winners' rows to `at_weight`."""

    @abstractmethod
    def edge_activate(
        self, pq: Tensor, neighbors: Tensor, affine: Tensor, slope: float, out: Tensor
    ) -> None:
        """Write the largest activation of P_j + Q_i over each point's edges."""

    @abstractmethod
    def edge_max(
        self, graph: EdgeGraph, w: Tensor, bfloat16: bool, found: Maxima, scatter: Tensor | None
    ) -> None:
        """product_max over each point's rows."""

    @abstractmethod
    def edge_max_gradient(self, graph: EdgeGraph, terms: RowGradient, at_weight: Tensor) -> Tensor:
        """The gated gradients summed at [P | Q]. The winners' rows are added to `at_weight`."""

    def knn(self, x: Tensor, rounded: bool, neighbors: Tensor) -> None:
        """With `rounded`, wide clouds may be rounded to float16."""
        self.launch("knn", x, neighbors)

    def wide_dtype(self, bfloat16: bool) -> torch.dtype:
        """That of the y which max and mean pooling store."""
        return torch.float32

    def normalized(self, y: Tensor, affine: Tensor, slope: float) -> Tensor:
        out, rows = self.empty(*y.shape), (-1, y.shape[-1])
        self.launch("normalize", y.view(rows), affine, slope, out.view(rows))
        return out

    def gradient_sums(self, y: Tensor, gradient: Tensor, affine: Tensor, slope: float) -> Tensor:
        """The sums of g, the gradient before the activation, and of g (y - mean)."""
        sums, rows = self.empty(2, y.shape[-1], dtype=torch.float64), (-1, y.shape[-1])
        self.launch("gradient_sums", y.view(rows), gradient.view(rows), affine, slope, sums)
        return sums

    def launch(self, primitive: str, *arguments: Any) -> None:
        getattr(self.module, primitive)(self.context(), *arguments)

    def pool(self, y: Tensor, affine: Tensor, slope: float) -> tuple[Tensor, Tensor]:
        """The results of csrc/pooled_linear/pooled_linear.h's Pool."""
        pooled = self.empty(4, len(y), y.shape[2])
        argmax = self.empty(len(y), y.shape[2], dtype=torch.int32)
        primitive = "rounded_pool" if y.dtype == torch.bfloat16 else "pool"
        self.launch(primitive, y, affine, slope, pooled, argmax)
        return pooled, argmax

    def maxima(self, y: Tensor) -> Maxima:
        """Over the second axis of y (G, n, C)."""
        identity = y.new_zeros(3, y.shape[2])
        identity[1].fill_(1)
        pooled, argmax = self.pool(y, identity, 1.0)
        return Maxima(torch.where(pooled[1].isnan(), pooled[1], pooled[0]), argmax)

    def pieces(self, count: int, floats_each: int) -> list[slice]:
        """Cut range(count) into even pieces, of which the first is a largest."""
        fitting = max(1, self.piece_bytes() // (4 * floats_each))
        size = math.ceil(count / math.ceil(count / fitting)) if count else 1
        return [slice(start, min(start + size, count)) for start in range(0, max(count, 1), size)]
