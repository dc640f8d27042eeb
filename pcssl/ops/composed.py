"""The layers' kernels, composed from dense products and element-wise primitives, piece by piece."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, product
from typing import NamedTuple

import torch
from torch import Tensor

from pcssl.ops.backend import Backend, EdgeGraph, InputGradient, Maxima, RowGradient, Rows, Upstream


class _EdgePiece(NamedTuple):
    graph: EdgeGraph
    first: int  # within a cloud
    clouds: slice
    points: slice  # among those of all clouds
    rows: Tensor


class ComposedBackend(Backend):
    """Suits a GPU, whose large products are best left to its maker's library."""

    def _copy(self, x: Rows, to: Tensor) -> None:
        """Write x of one part. Either side may be some columns of a wider matrix."""
        rows = x.parts[0] if x.affine is None else self.normalized(x.parts[0], x.affine, x.slope)
        to.copy_(rows if x.centre is None else rows - x.centre)

    def _read(self, x: Rows, dtype: torch.dtype = torch.float32) -> Tensor:
        if len(x.parts) == 1 and x.affine is None and x.centre is None and dtype == torch.float32:
            return x.parts[0]
        rows = self.empty(len(x.parts[0]), x.width, dtype=dtype)
        for part, columns in _with_columns(x.parts):
            centre = None if x.centre is None else x.centre[columns]
            self._copy(x._replace(parts=[part], centre=centre), rows[:, columns])
        return rows

    def _column_sums(self, rows: Tensor) -> Tensor:
        sums = self.empty(2, rows.shape[1], dtype=torch.float64)
        self.launch("column_sums", rows, sums)
        return sums

    def _group_pieces(self, x: Rows, size: int, width: int) -> Iterator[tuple[slice, slice]]:
        """Pieces of whole groups of `size` rows, as groups and as rows."""
        for groups in self.pieces(len(x.parts[0]) // size, size * width):
            yield groups, slice(groups.start * size, groups.stop * size)

    @contextmanager
    def _room_for(self, at_x: InputGradient, piece: slice, like: Tensor) -> Iterator[Tensor]:
        """Where to write the gradient at these rows of all parts, side by side."""
        if len(at_x.parts) == 1 and like.dtype == torch.float32:
            yield at_x.parts[0][piece]
            return
        yield (joined := self.empty(*like.shape, dtype=like.dtype))
        for whole, columns in _with_columns(at_x.parts):
            self._copy(Rows([joined[:, columns]]), whole[piece])

    def _sum_up(self, x: Rows, at_x: InputGradient) -> None:
        if x.affine is not None:
            self.launch("gradient_sums", x.parts[0], at_x.parts[0], x.affine, x.slope, at_x.sums)

    def dense(
        self, x: Rows, weight: Tensor, bfloat16: bool, y: Tensor, sums: Tensor | None = None
    ) -> None:
        weight = weight.to(y.dtype)
        for piece in self.pieces(len(y), _floats(weight.shape[1], y.dtype)):
            self.matmul(self._read(x.take(piece), y.dtype), weight.T, y[piece], bfloat16=bfloat16)
        if x.offsets is not None:
            y.view(-1, rows_each(x, len(x.offsets)), y.shape[1]).add_(x.offsets[:, None])
        if sums is not None:
            self.launch("column_sums", y, sums)

    def _at_y(self, upstream: Upstream, groups: slice, piece: slice) -> Tensor:
        gradient, y, *norm, argmax = upstream
        if y is None:
            return gradient[piece]
        y = y[piece]
        out = self.empty(*y.shape, dtype=y.dtype)
        if argmax is None:
            self.launch("normalize_gradient", y, gradient[piece], *norm, out)
        elif len(y):
            shape = groups.stop - groups.start, -1, y.shape[1]
            given = y.view(shape), gradient[groups], argmax[groups]
            self.launch("pool_gradient", *given, *norm, out.view(shape))
        return out

    def dense_gradient(
        self, x: Rows, weight: Tensor, upstream: Upstream, bfloat16: bool, at_x: InputGradient
    ) -> Tensor:
        per_group = upstream.gradient if at_x.offsets is None else at_x.offsets
        at_weight, size = self.empty(*weight.shape), rows_each(x, len(per_group))
        dtype = torch.float32 if upstream.y is None else upstream.y.dtype
        weight = weight.to(dtype)
        for groups, piece in self._group_pieces(x, size, _floats(sum(weight.shape), dtype)):
            rows, at_y = self._read(x.take(piece), dtype), self._at_y(upstream, groups, piece)
            self.matmul(at_y.T, rows, at_weight, add=piece.start > 0, bfloat16=bfloat16)
            if at_x.offsets is not None:
                at_x.offsets[groups] = at_y.view(-1, size, len(weight)).sum(1)
            if at_x.parts:
                with self._room_for(at_x, piece, rows) as joined:
                    self.matmul(at_y, weight, joined, bfloat16=bfloat16)
        self._sum_up(x, at_x)
        return at_weight

    def dense_pool(
        self, x: Rows, weight: Tensor, bfloat16: bool, clouds: int, affine: Tensor, slope: float
    ) -> Tensor:
        size, channels, found = rows_each(x, clouds), len(weight), []
        for groups, piece in self._group_pieces(x, size, channels):
            y = self.empty(
                groups.stop - groups.start, size, channels, dtype=self.wide_dtype(bfloat16)
            )
            self.dense(x.take(piece), weight, bfloat16, y.flatten(0, 1))
            found.append(self.pool(y, affine, slope)[0])
        return torch.cat(found, dim=1)

    def _add_scatter(self, rows: Tensor, scatter: Tensor | None) -> None:
        if scatter is not None:
            scatter[:-1].add_(self.matmul(rows.T, rows, self.empty(*scatter[:-1].shape)))
            scatter[-1].add_(self._column_sums(rows)[0])

    def _take_maxima(self, x: Tensor, w: Tensor, bfloat16: bool, scatter: Tensor | None) -> Maxima:
        """product_max for x (G, n, K), adding to `scatter`."""
        rows = x.flatten(0, 1)
        self._add_scatter(rows, scatter)
        y = self.matmul(rows, w, self.empty(len(rows), w.shape[1]), bfloat16=bfloat16)
        return self.maxima(y.view(*x.shape[:2], w.shape[1]))

    def product_max(
        self, x: Rows, w: Tensor, bfloat16: bool, found: Maxima, scatter: Tensor | None
    ) -> None:
        size = rows_each(x, len(found.values))
        if scatter is not None:
            scatter.zero_()
        for groups, piece in self._group_pieces(x, size, sum(w.shape)):
            rows = self._read(x.take(piece)).view(-1, size, len(w))
            found.values[groups], found.rows[groups] = self._take_maxima(rows, w, bfloat16, scatter)

    def _row_gradient(
        self, x: Tensor, groups: slice, terms: RowGradient, out: Tensor, at_weight: Tensor
    ) -> None:
        """Write the gradient at x (G, n, K), these `groups` of all, and add to the weight's."""
        self.matmul(x.flatten(0, 1), terms.mixing, out.flatten(0, 1), bfloat16=terms.bfloat16)
        winners = terms.weight, terms.direct[groups], terms.argmax[groups]
        self.launch("winner_gradient", x, *winners, terms.offset, out, at_weight)

    def product_max_gradient(
        self, x: Rows, terms: RowGradient, at_weight: Tensor, at_x: InputGradient
    ) -> None:
        size, depth = rows_each(x, len(terms.direct)), len(terms.offset)
        for groups, piece in self._group_pieces(x, size, 2 * depth):
            rows, shape = self._read(x.take(piece)), (-1, size, depth)
            with self._room_for(at_x, piece, rows) as joined:
                self._row_gradient(rows.view(shape), groups, terms, joined.view(shape), at_weight)
        self._sum_up(x, at_x)

    def edge_activate(
        self, pq: Tensor, neighbors: Tensor, affine: Tensor, slope: float, out: Tensor
    ) -> None:
        slots = self.empty(*out.shape, dtype=torch.uint8)
        sums = self.empty(2, out.shape[2], dtype=torch.float64)
        self.launch("edge_reduce", pq, neighbors, affine[1], out, slots, sums)
        self.launch("normalize", out.flatten(0, 1), affine, slope, out.flatten(0, 1))

    def _edge_pieces(self, graph: EdgeGraph, outputs: int) -> Iterator[_EdgePiece]:
        """Several clouds, or a range of one cloud's points."""
        (clouds, points, k), channels = graph.neighbors.shape, len(graph.centre)
        each = k * (channels + outputs)
        groups = self.pieces(clouds, points * each) if clouds else []
        for group, part in product(groups, self.pieces(points, each)):
            span = slice(group.start * points + part.start, (group.stop - 1) * points + part.stop)
            own = graph._replace(pq=graph.pq[group], neighbors=graph.neighbors[group, part])
            rows = self.empty(span.stop - span.start, k, channels)
            self.launch("edge_rows", own, part.start, rows)
            yield _EdgePiece(own, part.start, group, span, rows)

    def edge_max(
        self, graph: EdgeGraph, w: Tensor, bfloat16: bool, found: Maxima, scatter: Tensor | None
    ) -> None:
        values, rows = (tensor.flatten(0, 1) for tensor in found)
        if scatter is not None:
            scatter.zero_()
        for piece in self._edge_pieces(graph, w.shape[1]):
            maxima = self._take_maxima(piece.rows, w, bfloat16, scatter)
            values[piece.points], rows[piece.points] = maxima

    def edge_max_gradient(self, graph: EdgeGraph, terms: RowGradient, at_weight: Tensor) -> Tensor:
        out = torch.zeros_like(graph.pq)
        for piece in self._edge_pieces(graph, len(graph.centre)):
            at_rows = self.empty(*piece.rows.shape)
            self._row_gradient(piece.rows, piece.points, terms, at_rows, at_weight)
            self.launch("edge_rows_gradient", piece.graph, piece.first, at_rows, out[piece.clouds])
        return out


def _with_columns(parts: list[Tensor]) -> Iterator[tuple[Tensor, slice]]:
    """Each part, and where it lies when they stand side by side."""
    ends = accumulate(part.shape[1] for part in parts)
    return ((part, slice(end - part.shape[1], end)) for part, end in zip(parts, ends, strict=True))


def _floats(values: int, dtype: torch.dtype) -> int:
    return -(-values * dtype.itemsize // 4)


def rows_each(x: Rows, groups: int) -> int:
    return len(x.parts[0]) // groups if groups else 1
