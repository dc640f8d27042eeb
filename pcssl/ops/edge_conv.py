"""EdgeConv with exact BatchNorm, and no tensor with a value per edge."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pcssl.ops import portable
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
    check_graph(x, neighbors)
    check_layer(2 * x.shape[2], weight, norm)
    x, neighbors = widened(x), neighbors.long()
    if not is_native(x):
        return reference(x, neighbors, weight, norm)
    out, statistics = _call([x, neighbors], (weight, norm))
    return out, statistics


def check_graph(x: Tensor, neighbors: Tensor) -> None:
    require_shape("x", x, "B, N, C")
    require_shape("neighbors", neighbors, "B, N, k")
    if neighbors.shape[:2] != x.shape[:2] or neighbors.shape[2] > MOST_NEIGHBORS:
        raise ValueError(
            f"neighbors must have shape ({x.shape[0]}, {x.shape[1]}, k) with k at most "
            f"{MOST_NEIGHBORS}, not {tuple(neighbors.shape)}"
        )


def edge_features(x: Tensor, neighbors: Tensor) -> Tensor:
    """[x_j - x_i, x_i] as (B, N, k, 2K): the tensor that the kernels avoid."""
    gathered = x.gather(1, neighbors.flatten(1)[..., None].expand(-1, -1, x.shape[2]))
    others = gathered.unflatten(1, neighbors.shape[1:])
    own = x[:, :, None].expand_as(others)
    return torch.cat([others - own, own], dim=-1)


def reference(
    x: Tensor, neighbors: Tensor, weight: Tensor, norm: NormParameters
) -> tuple[Tensor, Tensor]:
    if portable.serves(norm):
        return portable.edge_conv(x, neighbors, weight, norm)
    edges, statistics = linear_norm_reference(edge_features(x, neighbors), weight, norm)
    return edges.max(dim=2).values, statistics


class EdgeLayer(FusedLayer):
    """A layer whose first stage is on edges.

    With weight = [W1 | W2], an edge's value is P_j + Q_i: P = x W1^T and Q = x (W2 - W1)^T.
    """

    def _point_weight(self) -> Tensor:
        on_difference, on_own = self.stages[0].weight.chunk(2, dim=1)
        return torch.cat([on_difference, on_own - on_difference])

    def cloud_pieces(self) -> list[slice]:
        clouds, points, _ = self.inputs[0].shape
        return self.backend.pieces(clouds, points * 2 * len(self.stages[0].weight))

    def reduce_edges(self) -> tuple[Tensor, Tensor, Tensor]:
        """Observe the edges' statistics, and return [P | Q], the winners and their slots."""
        (x, neighbors), stage, backend = self.inputs, self.stages[0], self.backend
        shape = *x.shape[:2], len(stage.weight)
        transposed, gamma = self._point_weight().T.contiguous(), stage.norm.gamma.contiguous()
        pq = backend.empty(*shape[:2], 2 * shape[2])
        winners, slots = backend.empty(*shape), backend.empty(*shape, dtype=torch.uint8)
        pieces = self.cloud_pieces()
        sums = stage.norm.new_sums(len(pieces))
        for piece, piece_sums in zip(pieces, sums, strict=True):
            stage.matmul(x[piece], transposed, pq[piece])
            results = winners[piece], slots[piece], piece_sums
            backend.launch("edge_reduce", pq[piece], neighbors[piece], gamma, *results)
        stage.norm.observe_sums(neighbors.numel(), sums)
        return pq, winners, slots

    def back_from_points(
        self, write_gradient: Callable[[slice, Tensor], None], needs_input: bool
    ) -> list[Tensor]:
        """Finish the backward pass. write_gradient(piece, out) gives the gradient at [P | Q]."""
        x, stage, backend = self.inputs[0], self.stages[0], self.backend
        point_weight, pieces = self._point_weight(), self.cloud_pieces()
        x_gradients = [backend.empty(*x.shape)] if needs_input else []
        transposed = backend.empty(*point_weight.T.shape)
        scratch = backend.empty(pieces[0].stop, x.shape[1], len(point_weight))
        for piece in pieces:
            at_pq = scratch[: piece.stop - piece.start]
            write_gradient(piece, at_pq)
            stage.add_weight_gradient(x[piece], at_pq, transposed, piece.start == 0)
            if needs_input:
                stage.matmul(at_pq, point_weight, x_gradients[0][piece])
        of_p, of_q = transposed.T.chunk(2)
        stage.weight_gradient = torch.cat([of_p - of_q, of_q], dim=1)
        return x_gradients


class _EdgeConv(EdgeLayer):
    name = "edge_conv"

    def forward(self) -> tuple[Tensor, list[Tensor]]:
        pq, winners, slots = self.reduce_edges()
        return self.stages[0].norm.apply(winners), [pq, winners, slots]

    def backward(
        self, gradient: Tensor, saved: Sequence[Tensor], needs_input: bool
    ) -> list[Tensor]:
        (pq, winners, slots), neighbors, norm = saved, self.inputs[1], self.stages[0].norm
        corrections = norm.corrections(norm.gradient_sums(winners, gradient))

        def write_gradient(piece: slice, out: Tensor) -> None:
            given = (tensor[piece] for tensor in (pq, neighbors, winners, slots, gradient))
            self.backend.launch("edge_gradient", *given, *norm.activation, corrections, out)

        return self.back_from_points(write_gradient, needs_input)

    @staticmethod
    def fake(
        inputs: Sequence[Tensor], weights: Sequence[Tensor], training: bool
    ) -> tuple[Tensor, list[Tensor]]:
        (weight,) = weights
        shape = *inputs[0].shape[:2], weight.shape[0]
        pq = weight.new_empty(*shape[:2], 2 * shape[2])
        slots = weight.new_empty(shape, dtype=torch.uint8)
        return weight.new_empty(shape), [pq, weight.new_empty(shape), slots]


_call = register(_EdgeConv)
