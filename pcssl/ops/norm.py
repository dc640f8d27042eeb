"""BatchNorm with LeakyReLU, as the fused layers and their references share it.

A layer's statistics are one (3, C) tensor: the number of rows, their mean, their biased variance.
"""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from pcssl import distributed
from pcssl.ops.backend import Backend, Upstream


class NormParameters(NamedTuple):
    """A BatchNorm and the LeakyReLU after it, whose `slope` is 0 for ReLU and 1 for none.

    `frozen` is (2, C), a mean and a variance to use in place of the batch's. It gets no gradient.
    """

    gamma: Tensor
    beta: Tensor
    frozen: Tensor | None = None
    eps: float = 1e-5
    slope: float = 0.0


def _check_rows(rows: int) -> None:
    if rows < 2 and distributed.world_size() == 1:
        raise ValueError(f"BatchNorm needs at least 2 rows to train on, not {rows}")


def _batch_statistics(rows: Tensor) -> Tensor:
    _check_rows(len(rows))
    mean = rows.sum(0) / max(1, len(rows))
    moments = torch.stack([torch.full_like(mean, len(rows)), mean, (rows - mean).square().sum(0)])
    count, mean, deviations = distributed.merge_moments(moments)
    return torch.stack([count, mean, deviations / count])


def frozen_statistics(frozen: Tensor) -> Tensor:
    return torch.nn.functional.pad(frozen.detach(), (0, 0, 1, 0))


def reference(y: Tensor, norm: NormParameters) -> tuple[Tensor, Tensor]:
    """Normalise and activate y (..., C). Returns the result and the statistics."""
    if norm.frozen is None:
        statistics = _batch_statistics(y.reshape(-1, y.shape[-1]))
    else:
        statistics = frozen_statistics(norm.frozen)
    _, mean, variance = statistics
    normalized = (y - mean) * (variance + norm.eps).rsqrt() * norm.gamma + norm.beta
    return torch.nn.functional.leaky_relu(normalized, norm.slope), statistics.detach()


class Normalization:
    """One pass of a fused layer through its BatchNorm: reduce, apply, and their backward halves."""

    statistics: Tensor
    gamma_gradient: Tensor
    beta_gradient: Tensor

    def __init__(self, backend: Backend, norm: NormParameters) -> None:
        self.backend = backend
        self.gamma, self.beta = norm.gamma.contiguous(), norm.beta.contiguous()
        self.eps, self.slope = norm.eps, norm.slope
        self.training = norm.frozen is None
        if norm.frozen is not None:
            self.statistics = frozen_statistics(norm.frozen).double()

    def new_sums(self, *pieces: int) -> Tensor:
        """Room for two sums per channel."""
        return self.backend.empty(*pieces, 2, len(self.gamma), dtype=torch.float64)

    def _launch(self, primitive: str, *arguments: Tensor | None) -> None:
        self.backend.launch(primitive, self.statistics, self.gamma, self.eps, *arguments)

    def _affine(self, totals: Tensor | None) -> Tensor:
        affine = self.backend.empty(3, len(self.gamma))
        self._launch("norm_affine", totals, self.beta, affine)
        return affine

    def observe(self, rows: int, sums: Tensor) -> None:
        """Take this process's float64 sums of y and of its square."""
        _check_rows(rows)
        totals = distributed.all_sum(torch.nn.functional.pad(sums, (0, 0, 1, 0), value=rows))
        self.statistics = torch.empty_like(totals)
        self.affine = self._affine(totals)

    @cached_property
    def affine(self) -> Tensor:
        """Mean, scale and shift: y becomes (y - mean) * scale + shift."""
        return self._affine(None)

    @property
    def activation(self) -> tuple[Tensor, float]:
        """As the native primitives take it."""
        return self.affine, self.slope

    def apply(self, y: Tensor) -> Tensor:
        return self.backend.normalized(y, *self.activation)

    def gradient_sums(self, y: Tensor, gradient: Tensor) -> Tensor:
        return self.backend.gradient_sums(y, gradient, *self.activation)

    def corrections(self, sums: Tensor) -> Tensor:
        """The (2, C) terms b and a of the gradient at y: scale * g - b - a * (y - mean).

        They come from the whole batch. The gradients of gamma and beta, kept here, are this
        process's share.
        """
        totals = distributed.all_sum(sums) if self.training else sums
        corrections = self.backend.empty(*sums.shape)
        own = self.gamma_gradient, self.beta_gradient = (
            torch.empty_like(self.gamma),
            torch.empty_like(self.beta),
        )
        self._launch("norm_corrections", sums, totals, corrections, *own)
        return corrections

    def upstream(self, y: Tensor, gradient: Tensor, sums: Tensor) -> Upstream:
        return Upstream(gradient, y, *self.activation, self.corrections(sums))
