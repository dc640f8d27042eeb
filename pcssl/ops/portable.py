"""What the references become under torch.export, for files that run without pcssl.

Nothing here loops over a size, so batch and point count stay free. Frozen BatchNorms are folded
into the weights, and edges are mapped once per point, as in the kernels.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding, leaky_relu

from pcssl.ops.norm import NormParameters, frozen_statistics

_MOST_DIRECT_CHANNELS = 4  # as in csrc/knn/knn.h


def serves(norm: NormParameters) -> bool:
    return norm.frozen is not None and torch.compiler.is_exporting()


def _squared_distances(x: Tensor) -> Tensor:
    if x.shape[2] <= _MOST_DIRECT_CHANNELS:
        first, *rest = (axis[:, :, None] - axis[:, None] for axis in x.unbind(2))
        return sum((gap * gap for gap in rest), start=first * first)
    x = x - x.mean(1, keepdim=True)
    squares = (x * x).sum(2, keepdim=True)
    return (squares + squares.mT + x @ (-2 * x).mT).relu()


def knn(x: Tensor, k: int) -> Tensor:
    everyone = torch.arange(x.shape[1], device=x.device)
    keys = _squared_distances(x).masked_fill(everyone[:, None] == everyone, -1)
    if not torch.onnx.is_in_onnx_export():
        # ONNX's TopK gives ties to the lower index. torch's does not, so the index joins the key.
        keys = keys.view(torch.int32).long() * 2**32 + everyone
    return keys.topk(k, largest=False).indices


def _folded(weight: Tensor, norm: NormParameters) -> tuple[Tensor, Tensor, Tensor]:
    """The (K, C) matrix and the bias of a layer with its BatchNorm, and the statistics."""
    assert norm.frozen is not None
    scale = norm.gamma * (norm.frozen[1] + norm.eps).rsqrt()
    return weight.T * scale, norm.beta - norm.frozen[0] * scale, frozen_statistics(norm.frozen)


def linear_norm(x: Tensor, weight: Tensor, norm: NormParameters) -> tuple[Tensor, Tensor]:
    matrix, bias, statistics = _folded(weight, norm)
    return leaky_relu(x @ matrix + bias, norm.slope), statistics


def _edge_terms(x: Tensor, neighbors: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor]:
    """P_j as (B, N, k, C) and Q_i as (B, N, C), whose sum is [x_j - x_i, x_i] @ matrix."""
    clouds, points, channels = x.shape
    on_difference, on_own = matrix[:channels], matrix[channels:]
    rows = neighbors + (torch.arange(clouds, device=x.device) * points)[:, None, None]
    return embedding(rows, (x @ on_difference).flatten(0, 1)), x @ (on_own - on_difference)


def edge_conv(
    x: Tensor, neighbors: Tensor, weight: Tensor, norm: NormParameters
) -> tuple[Tensor, Tensor]:
    matrix, bias, statistics = _folded(weight, norm)
    p, q = _edge_terms(x, neighbors, matrix)
    return leaky_relu(p.amax(2) + (q + bias), norm.slope), statistics


def edge_block(
    x: Tensor,
    neighbors: Tensor,
    first: tuple[Tensor, NormParameters],
    second: tuple[Tensor, NormParameters],
) -> tuple[Tensor, ...]:
    matrix, bias, first_statistics = _folded(*first)
    p, q = _edge_terms(x, neighbors, matrix)
    hidden = leaky_relu(p + (q + bias)[:, :, None], first[1].slope)
    matrix, bias, second_statistics = _folded(*second)
    out = leaky_relu((hidden @ matrix).amax(2) + bias, second[1].slope)
    return out, first_statistics, second_statistics
