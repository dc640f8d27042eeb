"""The maximum over each group of rows of a normalised y = x W^T, without storing y.

The statistics of y, and what they add to every row's gradient, follow from the mean and the
scatter matrix of the narrow x. Rows may be given less a constant `centre`.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pcssl import distributed
from pcssl.ops.backend import Maxima, RowGradient
from pcssl.ops.fused_layer import Stage
from pcssl.ops.norm import Normalization

# A back end's product_max or edge_max, with its rows.
Search = Callable[[Tensor, bool, Maxima, Tensor | None], None]


def typical_activation(norm: Normalization) -> Tensor:
    """Within a deviation of the activations' mean, so that their scatter does not cancel."""
    return torch.nn.functional.leaky_relu(norm.beta, norm.slope) * norm.training


def _scaled(stage: Stage, matrix: Tensor, factors: Tensor) -> Tensor:
    return torch.mul(matrix, factors, out=stage.backend.empty(*matrix.shape))


def maximum(
    stage: Stage, search: Search, groups: Sequence[int], rows: int, centre: Tensor | None
) -> tuple[Tensor, list[Tensor]]:
    """Each group's largest activations, and what row_gradient needs."""
    backend, weight, (outputs, inputs) = stage.backend, stage.weight, stage.weight.shape
    # Where gamma is negative, the smallest y has the largest activation.
    direction = torch.where(stage.norm.gamma < 0, -1.0, 1.0).float()
    winners = backend.empty(*groups, outputs)
    found = Maxima(winners, backend.empty(*groups, outputs, dtype=torch.int32))
    sums = backend.empty(inputs + 1, inputs, dtype=torch.float64) if stage.norm.training else None
    search(_scaled(stage, weight, direction[:, None]).T, stage.bfloat16, found, sums)
    if centre is None:
        winners.mul_(direction)
    else:
        torch.addcmul(weight @ centre, winners, direction, out=winners)
    saved = [*found]
    if sums is not None:
        rest = sums[-1] / max(1, rows)
        scatter = (sums[:-1] - sums[-1, :, None] * rest).float()
        mean = rest.float() if centre is None else centre + rest.float()
        spread = backend.matmul(weight, scatter, backend.empty(outputs, inputs))
        at_mean, deviations = (weight @ mean).double(), _scaled(stage, spread, weight).sum(1)
        total = rows * at_mean
        stage.norm.observe(rows, torch.stack([total, total * at_mean + deviations]))
        saved += [mean, spread]
    return stage.norm.apply(winners), saved


def row_gradient(
    stage: Stage, gradient: Tensor, saved: Sequence[Tensor], rows: int, centre: Tensor | None
) -> RowGradient:
    """Start the backward pass. The weight's gradient still lacks the winning rows' share."""
    backend, norm, weight = stage.backend, stage.norm, stage.weight
    winners, argmax, gradient = (tensor.flatten(0, -2) for tensor in (*saved[:2], gradient))
    corrections = norm.corrections(norm.gradient_sums(winners, gradient))
    constant, per_deviation = corrections.unbind()
    direct = backend.empty(*winners.shape)
    no_corrections = torch.zeros_like(corrections)
    backend.launch(
        "normalize_gradient", winners, gradient, *norm.activation, no_corrections, direct
    )
    centre = weight.new_zeros(weight.shape[1]) if centre is None else centre

    def correction_at(row: Tensor) -> Tensor:
        return constant + per_deviation * (weight @ row - norm.statistics[1]).float()

    mixing = backend.empty(len(centre), len(centre))
    backend.matmul(weight.T, _scaled(stage, weight, -per_deviation[:, None]), mixing)
    offset = weight.T.mv(-correction_at(centre))  # a matrix product could round to TensorFloat-32
    if norm.training:
        mean, spread = saved[2:]
        stage.weight_gradient = _scaled(stage, spread, -per_deviation[:, None])
        stage.weight_gradient.addr_(correction_at(mean), mean - centre, alpha=-rows)
        if distributed.world_size() > 1:
            # The centre's share, which is zero over a whole batch only if all ranks have the same.
            stage.weight_gradient.addr_(direct.sum(0) - rows * correction_at(mean), centre)
    else:
        stage.weight_gradient = torch.zeros_like(weight)
    return RowGradient(weight, direct, argmax, mixing, offset, stage.bfloat16)


def fake_maximum(
    groups: Sequence[int], weight: Tensor, training: bool
) -> tuple[Tensor, list[Tensor]]:
    """As `maximum` returns them."""
    shape = *groups, weight.shape[0]
    saved = [weight.new_empty(shape), weight.new_empty(shape, dtype=torch.int32)]
    spread = [weight.new_empty(weight.shape[1]), weight.new_empty(weight.shape)]
    return weight.new_empty(shape), saved + spread if training else saved
