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


def _batch_statistics(rows: int, mean: Tensor, deviations: Tensor) -> Tensor:
    if rows < 2 and distributed.world_size() == 1:
        raise ValueError(f"BatchNorm needs at least 2 rows to train on, not {rows}")
    moments = torch.stack([torch.full_like(mean, rows), mean, deviations])
    count, mean, deviations = distributed.merge_moments(moments)
    return torch.stack([count, mean, deviations / count])


def frozen_statistics(frozen: Tensor) -> Tensor:
    return torch.nn.functional.pad(frozen.detach(), (0, 0, 1, 0))


def reference(y: Tensor, norm: NormParameters) -> tuple[Tensor, Tensor]:
    """Normalise and activate y (..., C). Returns the result and the statistics."""
    if norm.frozen is None:
        rows = y.reshape(-1, y.shape[-1])
        mean = rows.sum(0) / max(1, len(rows))
        statistics = _batch_statistics(len(rows), mean, (rows - mean).square().sum(0))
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
        self.gamma, self.beta, _, self.eps, self.slope = norm
        self.training = norm.frozen is None
        if norm.frozen is not None:
            self.statistics = frozen_statistics(norm.frozen).double()

    def new_sums(self, *pieces: int) -> Tensor:
        """Room for two sums per channel."""
        return self.backend.empty(*pieces, 2, len(self.gamma), dtype=torch.float64)

    def observe(self, rows: int, mean: Tensor, deviations: Tensor) -> None:
        """Take this process's mean and sum of squared deviations."""
        self.statistics = _batch_statistics(rows, mean, deviations.clamp_min(0))

    def observe_sums(self, rows: int, sums: Tensor) -> None:
        """Take the sums of y and of its square."""
        total, squares = sums
        mean = total / max(1, rows)
        self.observe(rows, mean, squares - total * mean)

    @cached_property
    def _inverse_deviation(self) -> Tensor:
        return (self.statistics[2] + self.eps).rsqrt()

    @cached_property
    def affine(self) -> Tensor:
        """Mean, scale and shift: y becomes (y - mean) * scale + shift."""
        scale = self.gamma * self._inverse_deviation
        return torch.stack([self.statistics[1].float(), scale.float(), self.beta])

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
        inverse = self._inverse_deviation
        self.beta_gradient, self.gamma_gradient = sums[0].float(), (sums[1] * inverse).float()
        if not self.training:
            return torch.zeros_like(sums, dtype=torch.float32)
        terms = distributed.all_sum(sums) * (self.gamma * inverse / self.statistics[0])
        terms[1] *= inverse.square()
        return terms.float()

    def upstream(self, y: Tensor, gradient: Tensor, sums: Tensor) -> Upstream:
        return Upstream(gradient, y, *self.activation, self.corrections(sums))
