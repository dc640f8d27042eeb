"""The maximum over each group of rows of a normalised y = x W^T, without storing y.

The statistics of y, and what they add to every row's gradient, follow from the mean and the
scatter matrix of the narrow x. Rows may be given less a constant `centre`.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from pcssl.ops.backend import RowGradient
from pcssl.ops.fused_layer import Stage


def _mapped(stage: Stage, row: Tensor) -> Tensor:
    return (stage.weight * row).sum(1, dtype=torch.float64)


def directed_weight(stage: Stage) -> tuple[Tensor, Tensor]:
    """Each channel's sign, and W^T times it: the largest such y has the largest activation."""
    direction = torch.where(stage.norm.gamma < 0, -1.0, 1.0).float()
    return direction, (stage.weight.T * direction).contiguous()


def observe(stage: Stage, rows: int, mean: Tensor, scatter: Tensor) -> list[Tensor]:
    """Set the statistics from those of x, and return what row_gradient needs of them."""
    spread = stage.backend.matmul(stage.weight, scatter, stage.backend.empty(*stage.weight.shape))
    deviations = (spread * stage.weight).sum(1, dtype=torch.float64)
    stage.norm.observe(rows, _mapped(stage, mean), deviations)
    return [mean, spread]


def row_gradient(
    stage: Stage, gradient: Tensor, saved: Sequence[Tensor], rows: int, centre: Tensor
) -> RowGradient:
    """Start the backward pass. The weight's gradient still lacks the winning rows' share."""
    backend, norm, weight = stage.backend, stage.norm, stage.weight
    winners, argmax, gradient = (tensor.flatten(0, -2) for tensor in (*saved[:2], gradient))
    corrections = norm.corrections(norm.gradient_sums(winners, gradient))
    constant, per_deviation = corrections.unbind()
    direct = backend.empty(*winners.shape)
    norm.input_gradient(winners, gradient, torch.zeros_like(corrections), direct)

    def correction_at(row: Tensor) -> Tensor:
        return constant + per_deviation * (_mapped(stage, row) - norm.statistics[1]).float()

    mixing = backend.empty(len(centre), len(centre))
    backend.matmul(weight.T, weight * -per_deviation[:, None], mixing)
    offset = (correction_at(centre)[:, None] * weight).sum(0).neg_()
    stage.weight_gradient = torch.zeros_like(weight)
    if norm.training:
        mean, spread = saved[2:]
        stage.weight_gradient.addr_(correction_at(mean), mean - centre, alpha=-rows)
        stage.weight_gradient.addcmul_(per_deviation[:, None], spread, value=-1)
    return RowGradient(weight, direct, argmax, mixing, offset, stage.bfloat16)


def fake_maximum(
    groups: Sequence[int], weight: Tensor, training: bool
) -> tuple[Tensor, list[Tensor]]:
    """The output, and the winners, their rows and what `observe` returns."""
    shape = *groups, weight.shape[0]
    saved = [weight.new_empty(shape), weight.new_empty(shape, dtype=torch.int32)]
    spread = [weight.new_empty(weight.shape[1]), weight.new_empty(weight.shape)]
    return weight.new_empty(shape), saved + spread if training else saved
