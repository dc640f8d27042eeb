"""The CPU back end, one for each instruction set."""

from functools import cache
from types import ModuleType

import torch
from torch import Tensor

from pcssl.native import choose_instruction_set, cpu_module
from pcssl.ops.backend import Backend, Context, EdgeGraph, RowGradient
from pcssl.ops.memory import cpu_blocks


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

    def edge_max(
        self, graph: EdgeGraph, w: Tensor, bfloat16: bool, scatter: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        maxima = self.empty(*graph.pq.shape[:2], w.shape[1])
        argmax = self.empty(*maxima.shape, dtype=torch.int32)
        self.launch("edge_max", graph, w, bfloat16, maxima, argmax, scatter)
        return maxima, argmax

    def edge_max_gradient(self, graph: EdgeGraph, terms: RowGradient, at_weight: Tensor) -> Tensor:
        won, out = self.empty(*at_weight.shape, dtype=torch.float64), self.empty(*graph.pq.shape)
        self.launch("edge_max_gradient", graph, *terms, won, out)
        at_weight += won
        return out


@cache
def cpu_backend(instruction_set: str | None = None) -> CpuBackend:
    """By default the one that PCSSL_CPU names, or else the fastest."""
    name = choose_instruction_set(instruction_set)
    return CpuBackend(name, cpu_module(name))
