"""EdgeConv with exact BatchNorm, and no tensor with a value per edge."""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from pcssl.ops import portable
from pcssl.ops.backend import InputGradient, Rows, Upstream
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
    edges, statistics = linear_norm_reference(edge_features(x, neighbors), (weight, norm))
    return edges.max(dim=2).values, statistics


class EdgeLayer(FusedLayer):
    """A layer whose first stage is on edges.

    With weight = [W1 | W2], an edge's value is P_j + Q_i: P = x W1^T and Q = x (W2 - W1)^T.
    """

    @cached_property
    def _point_weight(self) -> Tensor:
        on_difference, on_own = self.stages[0].weight.chunk(2, dim=1)
        return torch.cat([on_difference, on_own - on_difference])

    @cached_property
    def cloud_pieces(self) -> list[slice]:
        clouds, points, _ = self.inputs[0].shape
        return self.backend.pieces(clouds, points * len(self._point_weight))

    def room_for_pq(self, clouds: int) -> Tensor:
        return self.backend.empty(clouds, self.inputs[0].shape[1], len(self._point_weight))

    def map_points(self, piece: slice, out: Tensor) -> Tensor:
        """Write [P | Q] of these clouds."""
        x, bfloat16 = Rows([self.inputs[0][piece].flatten(0, 1)]), self.stages[0].bfloat16
        self.backend.dense(x, self._point_weight, bfloat16, out.flatten(0, 1))
        return out

    def reduce_edges(self, winners: Tensor | None, slots: Tensor | None) -> Tensor:
        """Return [P | Q]. The BatchNorm takes the edges' statistics."""
        neighbors, norm = self.inputs[1], self.stages[0].norm
        pq, sums = self.room_for_pq(len(neighbors)), norm.new_sums(len(self.cloud_pieces))
        for piece, piece_sums in zip(self.cloud_pieces, sums, strict=True):
            given = self.map_points(piece, pq[piece]), neighbors[piece], norm.gamma
            results = (None if each is None else each[piece] for each in (winners, slots))
            if norm.training or winners is not None:
                self.backend.launch("edge_reduce", *given, *results, piece_sums)
        if norm.training:
            norm.observe(neighbors.numel(), sums.sum(0))
        return pq

    def back_from_points(
        self, write_gradient: Callable[[slice, Tensor], None], needs_input: bool
    ) -> list[Tensor]:
        """Finish the backward pass. write_gradient(piece, out) gives the gradient at [P | Q]."""
        x, stage, backend = self.inputs[0], self.stages[0], self.backend
        x_gradients = [backend.empty(*x.shape)] if needs_input else []
        scratch, total = self.room_for_pq(self.cloud_pieces[0].stop), None
        for piece in self.cloud_pieces:
            at_pq = scratch[: piece.stop - piece.start]
            write_gradient(piece, at_pq)
            at_weight = backend.dense_gradient(
                Rows([x[piece].flatten(0, 1)]),
                self._point_weight,
                Upstream(at_pq.flatten(0, 1)),
                stage.bfloat16,
                InputGradient([each[piece].flatten(0, 1) for each in x_gradients]),
            )
            total = at_weight if total is None else total.add_(at_weight)
        assert total is not None
        of_p, of_q = total.chunk(2)
        stage.weight_gradient = torch.cat([of_p - of_q, of_q], dim=1)
        return x_gradients


class _EdgeConv(EdgeLayer):
    name = "edge_conv"

    def forward(self) -> tuple[Tensor, list[Tensor]]:
        neighbors, norm, backend = self.inputs[1], self.stages[0].norm, self.backend
        winners = backend.empty(*neighbors.shape[:2], len(norm.gamma))
        if norm.training or self.keep:
            slots = backend.empty(*winners.shape, dtype=torch.uint8)
            pq = self.reduce_edges(winners, slots)
            return norm.apply(winners), [pq, winners, slots]
        scratch = self.room_for_pq(self.cloud_pieces[0].stop)
        for piece in self.cloud_pieces:
            pq = self.map_points(piece, scratch[: piece.stop - piece.start])
            backend.edge_activate(pq, neighbors[piece], *norm.activation, winners[piece])
        return winners, []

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
        inputs: Sequence[Tensor], weights: Sequence[Tensor], training: bool, bfloat16: bool
    ) -> tuple[Tensor, list[Tensor]]:
        (weight,) = weights
        shape = *inputs[0].shape[:2], weight.shape[0]
        pq = weight.new_empty(*shape[:2], 2 * shape[2])
        slots = weight.new_empty(shape, dtype=torch.uint8)
        return weight.new_empty(shape), [pq, weight.new_empty(shape), slots]


_call = register(_EdgeConv)
