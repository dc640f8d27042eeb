"""The plain PyTorch from which algebra.py's layers are built, each part in its fastest form.

A custom operator here only keeps torch.compile from replacing an ATen kernel by a slower loop.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.library import custom_op
from torch.nn import functional

_PIECE = 1 << 19  # elements for each thread, which stay in its cache
_FEW_ROWS = 1024  # below this a convolution's set-up costs more than its product


def _image(rows):
    return rows[None, :, None].permute(0, 3, 1, 2)


def product(x, weight, convolution):
    """x (..., K) times the transpose of weight (C, K)."""
    rows = x.reshape(-1, x.shape[-1])
    if not convolution or len(rows) < _FEW_ROWS:
        return functional.linear(x, weight)
    out = functional.conv2d(_image(rows), weight[:, :, None, None])
    return out.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


class Scatter(torch.autograd.Function):
    """X^T X. Autograd would spend two products on its gradient."""

    @staticmethod
    def forward(ctx, rows, convolution):
        ctx.save_for_backward(rows)
        ctx.convolution = convolution
        if not convolution:
            return rows.T @ rows
        shape = (rows.shape[1], rows.shape[1], 1, 1)
        return torch.nn.grad.conv2d_weight(_image(rows), shape, _image(rows)).flatten(1)

    @staticmethod
    def backward(ctx, gradient):
        return product(*ctx.saved_tensors, gradient + gradient.T, ctx.convolution), None


class Graph(NamedTuple):
    """`ends` (rows, k) are each row's neighbours; `order` and `starts` list the edges by end."""

    ends: Tensor
    order: Tensor
    starts: Tensor

    @classmethod
    def of(cls, neighbors):
        clouds, points, k = neighbors.shape
        ends = (neighbors + torch.arange(clouds)[:, None, None] * points).view(-1, k)
        ordered, order = ends.flatten().sort()
        return cls(ends, order, torch.searchsorted(ordered, torch.arange(len(ends) + 1)))


class AtEnds(torch.autograd.Function):
    """Rows at each edge's end, or their sum over neighbours. The gradient is a gather too."""

    @staticmethod
    def forward(ctx, rows, ends, order, starts, summed):
        ctx.save_for_backward(order // ends.shape[1] if summed else order, starts)
        if summed:
            return functional.embedding_bag(ends, rows, mode="sum")
        return _rows_at(rows, ends)

    @staticmethod
    def backward(ctx, gradient):
        sources, starts = ctx.saved_tensors
        rows = gradient.flatten(0, -2).contiguous()
        return functional.embedding_bag(sources, rows, starts[:-1], mode="sum"), *[None] * 4


@custom_op("bench::rows_at", mutates_args=())
def _rows_at(rows: Tensor, ends: Tensor) -> Tensor:
    return functional.embedding(ends, rows)


def _argmax(y):
    """Over the middle axis. Channels-last pooling finds it ten times as fast as torch.max."""
    image = y[:, :, None].permute(0, 3, 1, 2)
    return functional.max_pool2d(image, (y.shape[1], 1), return_indices=True)[1].flatten(1)


def _pieces(groups, elements_of_each):
    return groups.split(torch.get_num_threads() * max(1, _PIECE // elements_of_each))


@custom_op("bench::winning_ends", mutates_args=())
def winning_ends(rows: Tensor, ends: Tensor) -> Tensor:
    """For each row and channel, the neighbour with the largest value."""
    pieces = _pieces(ends, ends.shape[1] * rows.shape[1])
    return torch.cat([each.gather(1, _argmax(functional.embedding(each, rows))) for each in pieces])


@custom_op("bench::winning_points", mutates_args=())
def winning_points(x: Tensor, weight: Tensor, convolution: bool) -> Tensor:
    """For each cloud and output, the point with the largest product."""
    pieces = _pieces(x, x.shape[1] * len(weight))
    return torch.cat([_argmax(product(each, weight, convolution)) for each in pieces])


_rows_at.register_fake(lambda rows, ends: rows.new_empty(*ends.shape, rows.shape[1]))
winning_ends.register_fake(lambda rows, ends: ends.new_empty(rows.shape))
winning_points.register_fake(
    lambda x, weight, convolution: x.new_empty(len(x), len(weight), dtype=torch.int64)
)
