"""Hands kNN, and layers of the standard widths, to pcssl's own tensor-core kernels."""

from abc import abstractmethod

import torch
from torch import Tensor

from pcssl.ops.backend import InputGradient, Maxima, Rows, Upstream
from pcssl.ops.composed import ComposedBackend, rows_each

_NARROW_SHAPES = {False: ((64, 64), (128, 64)), True: ((64, 64), (128, 64), (256, 64))}
_SEARCHED_INPUTS, _EXACT_LIMBS = 128, 3


def _aligned(*tensors: Tensor) -> bool:
    return all(tensor.data_ptr() % 16 == 0 for tensor in tensors)


class TensorCoreBackend(ComposedBackend):
    """Without `tensor_cores`, it is the composition that it inherits."""

    tensor_cores: bool

    @property
    @abstractmethod
    def has_bfloat16(self) -> bool: ...

    def knn(self, x: Tensor, rounded: bool, neighbors: Tensor) -> None:
        if self.tensor_cores:
            self.launch("two_pass_knn", x, rounded, neighbors)
        else:
            super().knn(x, rounded, neighbors)

    def wide_dtype(self, bfloat16: bool) -> torch.dtype:
        return torch.bfloat16 if bfloat16 and self._serves(bfloat16) else torch.float32

    @property
    @abstractmethod
    def splits_float32(self) -> bool:
        """Whether six products in bfloat16 take less time than one in float32."""

    def _serves(self, bfloat16: bool, *factors: Tensor) -> bool:
        able = self.has_bfloat16 if bfloat16 else self.splits_float32
        return self.tensor_cores and able and _aligned(*factors)

    def _is_narrow(self, x: Rows, weight: Tensor, bfloat16: bool) -> bool:
        fits = weight.shape in _NARROW_SHAPES[bfloat16] and len(x.parts) == 1 and x.offsets is None
        return fits and self._serves(bfloat16, *x.parts, weight)

    def dense(
        self, x: Rows, weight: Tensor, bfloat16: bool, y: Tensor, sums: Tensor | None = None
    ) -> None:
        if self._is_narrow(x, weight, bfloat16) and y.dtype == torch.float32:
            self.launch("narrow_dense", x, weight, bfloat16, y, sums)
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
        results = at_weight, *at_x.parts, at_x.sums
        self.launch("narrow_gradient", x, weight, bfloat16, *given, *results)
        return at_weight

    def _limbs(self, rows: Tensor) -> Tensor:
        if rows.dtype == torch.bfloat16:
            return rows[:, None]
        limbs = self.empty(len(rows), _EXACT_LIMBS, rows.shape[1], dtype=torch.bfloat16)
        self.launch("split_rows", rows, limbs)
        return limbs

    def product_max(
        self, x: Rows, w: Tensor, bfloat16: bool, found: Maxima, scatter: Tensor | None
    ) -> None:
        if len(w) != _SEARCHED_INPUTS or not self._serves(bfloat16, *x.parts, w):
            super().product_max(x, w, bfloat16, found, scatter)
            return
        size, dtype = rows_each(x, len(found.values)), self.wide_dtype(bfloat16)
        weight = self._limbs(w.T.to(dtype).contiguous())
        if scatter is not None:
            scatter.zero_()
        for groups, piece in self._group_pieces(x, size, _EXACT_LIMBS * len(w)):
            rows = self._read(x.take(piece), dtype)
            self._add_scatter(rows, scatter)
            clouds = self._limbs(rows).unflatten(0, (groups.stop - groups.start, size))
            self.launch("rounded_max", clouds, weight, *(each[groups] for each in found))
