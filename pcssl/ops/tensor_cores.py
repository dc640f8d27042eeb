"""Hands layers of the standard widths, in bfloat16, to the kernels of csrc/dense/rounded.h."""

from abc import abstractmethod

import torch
from torch import Tensor

from pcssl.ops.backend import InputGradient, Maxima, Rows, Upstream
from pcssl.ops.composed import ComposedBackend, rows_each

_NARROW_SHAPES = ((64, 64), (128, 64), (256, 64))
_SEARCHED_INPUTS = 128


def _aligned(*tensors: Tensor) -> bool:
    return all(tensor.data_ptr() % 16 == 0 for tensor in tensors)


class TensorCoreBackend(ComposedBackend):
    @property
    @abstractmethod
    def has_bfloat16(self) -> bool: ...

    def wide_dtype(self, bfloat16: bool) -> torch.dtype:
        return torch.bfloat16 if bfloat16 and self.has_bfloat16 else torch.float32

    def _is_narrow(self, x: Rows, weight: Tensor, bfloat16: bool) -> bool:
        fits = weight.shape in _NARROW_SHAPES and len(x.parts) == 1 and x.offsets is None
        return bfloat16 and self.has_bfloat16 and fits and _aligned(*x.parts, weight)

    def dense(
        self, x: Rows, weight: Tensor, bfloat16: bool, y: Tensor, sums: Tensor | None = None
    ) -> None:
        if self._is_narrow(x, weight, bfloat16) and y.dtype == torch.float32:
            self.launch("narrow_dense", x, weight, y, sums)
        else:
            super().dense(x, weight, bfloat16, y, sums)

    def dense_gradient(
        self, x: Rows, weight: Tensor, upstream: Upstream, bfloat16: bool, at_x: InputGradient
    ) -> Tensor:
        *given, argmax = upstream
        plain = argmax is None and at_x.parts and _aligned(upstream.gradient)
        if not (plain and self._is_narrow(x, weight, bfloat16)):
            return super().dense_gradient(x, weight, upstream, bfloat16, at_x)
        at_weight = self.empty(*weight.shape)
        self.launch("narrow_gradient", x, weight, *given, at_weight, *at_x.parts, at_x.sums)
        return at_weight

    def product_max(
        self, x: Rows, w: Tensor, bfloat16: bool, found: Maxima, scatter: Tensor | None
    ) -> None:
        if not (bfloat16 and self.has_bfloat16 and len(w) == _SEARCHED_INPUTS):
            super().product_max(x, w, bfloat16, found, scatter)
            return
        size, weight = rows_each(x, len(found.values)), w.T.bfloat16().contiguous()
        if scatter is not None:
            scatter.zero_()
        for groups, piece in self._group_pieces(x, size, len(w)):
            rows = self._read(x.take(piece), torch.bfloat16)
            self._add_scatter(rows, scatter)
            results = (each[groups] for each in found)
            self.launch("rounded_max", rows.view(-1, size, len(w)), weight, *results)
