"""EdgeConv with exact BatchNorm, and no tensor with a value per edge."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pcssl.ops.backends import is_native
from pcssl.ops.fused_layer import FusedLayer, check_layer, register
from pcssl.ops.library import require_shape, widened
from pcssl.ops.linear_norm import reference as linear_norm_reference
from pcssl.ops.norm import NormParameters

MOST_NEIGHBORS = 256


def edge_conv(
    x: Tensor, neighbors: Tensor, weight: Tensor, norm: NormParameters
) -> tuple[Tensor, Tensor]:
    """For each point i of x (B, N, K), the largest activation over its `neighbors` j (B, N, k).

    An edge's feature [x_j - x_i, x_i] is mapped by weight (C, 2K), normalised over all B N k
    edges and activated. Returns the result (B, N, C) and the statistics (3, C).
    """
    require_shape("x", x, "B, N, C")
    require_shape("neighbors", neighbors, "B, N, k")
    if neighbors.shape[:2] != x.shape[:2] or neighbors.shape[2] > MOST_NEIGHBORS:
        raise ValueError(
            f"neighbors must have shape ({x.shape[0]}, {x.shape[1]}, k) with k at most "
            f"{MOST_NEIGHBORS}, not {tuple(neighbors.shape)}"
        )
    check_layer(2 * x.shape[2], weight, norm)
    x, neighbors = widened(x), neighbors.long()
    if is_native(x):
        return _call([x, neighbors], weight, norm)
    return reference(x, neighbors, weight, norm)


def reference(
    x: Tensor, neighbors: Tensor, weight: Tensor, norm: NormParameters
) -> tuple[Tensor, Tensor]:
    gathered = x.gather(1, neighbors.flatten(1)[..., None].expand(-1, -1, x.shape[2]))
    others = gathered.unflatten(1, neighbors.shape[1:])
    own = x[:, :, None].expand_as(others)
    edges, statistics = linear_norm_reference(torch.cat([others - own, own], dim=-1), weight, norm)
    return edges.max(dim=2).values, statistics


class _EdgeConv(FusedLayer):
    """With weight = [W1 | W2], an edge's value is P_j + Q_i: P = x W1^T, Q = x (W2 - W1)^T."""

    name = "edge_conv"

    def _point_weight(self) -> Tensor:
        on_difference, on_own = self.weight.chunk(2, dim=1)
        return torch.cat([on_difference, on_own - on_difference])

    def forward(self) -> tuple[Tensor, list[Tensor]]:
        (x, neighbors), norm, backend = self.inputs, self.normalization, self.backend
        clouds, points, channels = *x.shape[:2], len(self.weight)
        transposed, gamma = self._point_weight().T.contiguous(), norm.norm.gamma.contiguous()
        pq = backend.empty(clouds, points, 2 * channels)
        winners = backend.empty(clouds, points, channels)
        slots = backend.empty(clouds, points, channels, dtype=torch.uint8)
        pieces = backend.pieces(clouds, points * 2 * channels)
        sums = norm.new_sums(len(pieces))
        for piece, piece_sums in zip(pieces, sums, strict=True):
            self.matmul(x[piece], transposed, pq[piece])
            results = winners[piece], slots[piece], piece_sums
            backend.launch("edge_reduce", pq[piece], neighbors[piece], gamma, *results)
        norm.observe_sums(neighbors.numel(), sums)
        return norm.apply(winners), [pq, winners, slots]

    def backward(
        self, gradient: Tensor, saved: Sequence[Tensor], needs_input: bool
    ) -> tuple[list[Tensor], Tensor]:
        (x, neighbors), norm, backend = self.inputs, self.normalization, self.backend
        pq, winners, slots = saved
        corrections = norm.corrections(norm.gradient_sums(winners, gradient))
        point_weight = self._point_weight()
        x_gradients = [backend.empty(*x.shape)] if needs_input else []
        transposed = backend.empty(*point_weight.T.shape)
        pieces = backend.pieces(len(x), pq.shape[1] * pq.shape[2])
        scratch = backend.empty(*pq[pieces[0]].shape)
        for piece in pieces:
            at_pq = scratch[: piece.stop - piece.start]
            given = (tensor[piece] for tensor in (pq, neighbors, winners, slots, gradient))
            backend.launch("edge_gradient", *given, *norm.activation, corrections, at_pq)
            self.add_weight_gradient(x[piece], at_pq, transposed, piece.start == 0)
            if needs_input:
                self.matmul(at_pq, point_weight, x_gradients[0][piece])
        of_p, of_q = transposed.T.chunk(2)
        return x_gradients, torch.cat([of_p - of_q, of_q], dim=1)

    @staticmethod
    def fake(
        inputs: Sequence[Tensor], weight: Tensor, training: bool
    ) -> tuple[Tensor, list[Tensor]]:
        shape = *inputs[0].shape[:2], weight.shape[0]
        pq = weight.new_empty(*shape[:2], 2 * shape[2])
        slots = weight.new_empty(shape, dtype=torch.uint8)
        return weight.new_empty(shape), [pq, weight.new_empty(shape), slots]


_call = register(_EdgeConv)
