"""Two layers on every edge, then the maximum over neighbours: DGCNN's segmentation block."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from pcssl.ops import portable
from pcssl.ops.backend import EdgeGraph
from pcssl.ops.backends import is_native
from pcssl.ops.edge_conv import EdgeLayer, check_graph, edge_features
from pcssl.ops.fused_layer import Layer, check_layer, register
from pcssl.ops.library import widened
from pcssl.ops.linear_max import fake_maximum, maximum, row_gradient, typical_activation
from pcssl.ops.linear_norm import reference as linear_norm_reference


def edge_block(x: Tensor, neighbors: Tensor, first: Layer, second: Layer) -> tuple[Tensor, ...]:
    """Like edge_conv, with a second (weight, norm) on each edge before the maximum.

    Returns the result (B, N, C) and each layer's statistics. Values per edge exist only for
    some of the points at a time, and the backward pass computes them again.
    """
    check_graph(x, neighbors)
    check_layer(2 * x.shape[2], *first)
    check_layer(first[0].shape[0], *second)
    x, neighbors = widened(x), neighbors.long()
    if is_native(x):
        return _call([x, neighbors], first, second)
    return reference(x, neighbors, first, second)


def reference(x: Tensor, neighbors: Tensor, first: Layer, second: Layer) -> tuple[Tensor, ...]:
    if portable.serves(first[1]):
        return portable.edge_block(x, neighbors, first, second)
    edges, *statistics = linear_norm_reference(edge_features(x, neighbors), first, second)
    return edges.max(dim=2).values, *statistics


class _EdgeBlock(EdgeLayer):
    name = "edge_block"

    def _graph(self, pq: Tensor) -> EdgeGraph:
        norm = self.stages[0].norm
        return EdgeGraph(pq, self.inputs[1], *norm.activation, typical_activation(norm))

    def forward(self) -> tuple[Tensor, list[Tensor]]:
        graph = self._graph(self.reduce_edges(None, None))
        search, edges = partial(self.backend.edge_max, graph), graph.neighbors.numel()
        out, saved = maximum(self.stages[1], search, graph.pq.shape[:2], edges, graph.centre)
        return out, [graph.pq, *saved]

    def backward(
        self, gradient: Tensor, saved: Sequence[Tensor], needs_input: bool
    ) -> list[Tensor]:
        (pq, *of_last), neighbors, backend = saved, self.inputs[1], self.backend
        graph, last = self._graph(pq), self.stages[1]
        terms = row_gradient(last, gradient, of_last, neighbors.numel(), graph.centre)
        gathered = backend.edge_max_gradient(graph, terms, last.weight_gradient)

        norm = self.stages[0].norm
        corrections, scale = (
            norm.corrections(self._first_sums(pq, gathered)),
            norm.affine[1].repeat(2),
        )
        # With no winner's gradient, EdgeConv's kernel gives the corrections alone.
        nothing = backend.empty(self.cloud_pieces[0].stop, pq.shape[1], len(norm.gamma)).zero_()
        no_slots = nothing.byte()

        def write_gradient(piece: slice, out: Tensor) -> None:
            unused = nothing[: len(out)], no_slots[: len(out)], nothing[: len(out)]
            given = pq[piece], neighbors[piece], *unused, *norm.activation
            backend.launch("edge_gradient", *given, corrections, out)
            out.addcmul_(gathered[piece], scale)

        return self.back_from_points(write_gradient, needs_input)

    def _first_sums(self, pq: Tensor, gathered: Tensor) -> Tensor:
        """The sums over edges of g and of g (y - mean), which split into a P part and a Q part."""
        rows, mean = pq.flatten(0, 1), self.stages[0].norm.affine[0]
        pivot = rows[:1, : len(mean)].sum(0)
        linear = torch.cat([pivot, mean - pivot]).repeat(3, 1)  # with slope 1, only the mean counts
        at_p, at_q = self.backend.gradient_sums(rows, gathered, linear, 1.0).chunk(2, dim=1)
        return torch.stack([at_q[0], at_p[1] + at_q[1]])

    @staticmethod
    def fake(
        inputs: Sequence[Tensor], weights: Sequence[Tensor], training: bool, bfloat16: bool
    ) -> tuple[Tensor, list[Tensor]]:
        out, saved = fake_maximum(inputs[0].shape[:2], weights[1], training)
        return out, [out.new_empty(*out.shape[:2], 2 * weights[0].shape[0]), *saved]


_call = register(_EdgeBlock)
