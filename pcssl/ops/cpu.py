"""The CPU back end, one for each instruction set."""

from functools import cache
from types import ModuleType

import torch
from torch import Tensor

from pcssl.native import choose_instruction_set, cpu_module
from pcssl.ops.backend import Context, EdgeGraph, InputGradient, Maxima, RowGradient, Rows, Upstream
from pcssl.ops.composed import ComposedBackend
from pcssl.ops.memory import cpu_blocks


class CpuBackend(ComposedBackend):
    """Has a kernel of its own for each composition, which keeps its work in cache."""

    def __init__(self, instruction_set: str, module: ModuleType) -> None:
        super().__init__(f"cpu-{instruction_set}", module, torch.device("cpu"))

    def context(self) -> Context:
        return Context(self.device, torch.get_num_threads())

    def piece_bytes(self) -> int:
        return (4 << 20) * torch.get_num_threads()  # about a core's share of the last cache

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return cpu_blocks.empty(shape, dtype)

    def matmul(
        self, a: Tensor, b: Tensor, out: Tensor, *, add: bool = False, bfloat16: bool = False
    ) -> Tensor:
        self.launch("matmul", a, b, out, add, bfloat16)
        return out

    def dense(
        self, x: Rows, weight: Tensor, bfloat16: bool, y: Tensor, sums: Tensor | None = None
    ) -> None:
        self.launch("dense", x, weight, bfloat16, y, sums)

    def dense_gradient(
        self, x: Rows, weight: Tensor, upstream: Upstream, bfloat16: bool, at_x: InputGradient
    ) -> Tensor:
        # The kernel gives each thread its own gradient of the weights, which few rows do not repay.
        few_rows = len(x.parts[0]) * sum(weight.shape) < weight.numel() * torch.get_num_threads()
        if few_rows and upstream.argmax is None:
            return super().dense_gradient(x, weight, upstream, bfloat16, at_x)
        at_weight = self.empty(*weight.shape)
        self.launch("dense_gradient", x, weight, upstream, bfloat16, at_weight, *at_x)
        return at_weight

    def dense_pool(
        self, x: Rows, weight: Tensor, bfloat16: bool, clouds: int, affine: Tensor, slope: float
    ) -> Tensor:
        pooled = self.empty(4, clouds, len(weight))
        argmax = self.empty(clouds, len(weight), dtype=torch.int32)
        self.launch("dense_pool", x, weight, bfloat16, affine, slope, pooled, argmax)
        return pooled

    def product_max(
        self, x: Rows, w: Tensor, bfloat16: bool, found: Maxima, scatter: Tensor | None
    ) -> None:
        self.launch("product_max", x, w, bfloat16, *found, scatter)

    def product_max_gradient(
        self, x: Rows, terms: RowGradient, at_weight: Tensor, at_x: InputGradient
    ) -> None:
        self.launch("product_max_gradient", x, terms, at_weight, at_x.parts, at_x.sums)

    def edge_activate(
        self, pq: Tensor, neighbors: Tensor, affine: Tensor, slope: float, out: Tensor
    ) -> None:
        self.launch("edge_activate", pq, neighbors, affine, slope, out)

    def edge_max(
        self, graph: EdgeGraph, w: Tensor, bfloat16: bool, found: Maxima, scatter: Tensor | None
    ) -> None:
        self.launch("edge_max", graph, w, bfloat16, *found, scatter)

    def edge_max_gradient(self, graph: EdgeGraph, terms: RowGradient, at_weight: Tensor) -> Tensor:
        won, out = self.empty(*at_weight.shape, dtype=torch.float64), self.empty(*graph.pq.shape)
        self.launch("edge_max_gradient", graph, terms, won, out)
        at_weight += won
        return out


@cache
def cpu_backend(instruction_set: str | None = None) -> CpuBackend:
    """By default the one that PCSSL_CPU names, or else the fastest."""
    name = choose_instruction_set(instruction_set)
    return CpuBackend(name, cpu_module(name))
