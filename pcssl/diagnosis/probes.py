"""A small call of every operator, forward and backward, to compare with its reference.

Inputs of the layers lie on a coarse grid, so that their products are exact and no rounding can
change a neighbour or a winner.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, get_args

import torch
from torch import Tensor

from pcssl import ops
from pcssl.augment.policy import ViewPolicy
from pcssl.augment.views import ViewMaker
from pcssl.ops import philox
from pcssl.ops.pooled_linear import Pooling

EVERY_OPERATION = ViewPolicy(
    crop_probability=0.9,
    drop_probability=0.9,
    normalize=True,
    flip=(0.5, 0.1, 0.5),
    scale=(0.8, 1.25),
    rotation="up",
    perturb_sigma=0.06,
    translate=0.1,
    shift=0.1,
    jitter_sigma=0.01,
    dropout=0.875,
)
ROUNDED = "bfloat16"


class Size(NamedTuple):
    points: int
    width: int  # channels out
    k: int = 20
    frozen: bool = False


class Inputs:
    """The same numbers for every back end."""

    def __init__(self, device: torch.device, dtype: torch.dtype, size: Size) -> None:
        self.device, self.dtype = device, dtype
        self.points, self.width, self.k, self.frozen = size
        self._generator = torch.Generator().manual_seed(0)

    def grid(self, *shape: int) -> Tensor:
        steps = torch.randint(-16, 17, shape, generator=self._generator)
        return (steps / 8).to(self.device, self.dtype)

    def leaf(self, *shape: int) -> Tensor:
        return self.grid(*shape).requires_grad_()

    def norm(self, width: int, slope: float = 0.2, frozen: bool = False) -> ops.NormParameters:
        # Odd sixteenths: gamma is never 0, where every point would tie.
        gamma, beta = self.leaf(width) + 1 / 16, self.leaf(width) + 1 / 16
        statistics = self.grid(2, width).abs() + 1 / 3 if frozen or self.frozen else None
        return ops.NormParameters(gamma, beta, statistics, slope=slope)

    def with_gradients(self, out: Tensor, *leaves: Tensor) -> list[Tensor]:
        return [out, *torch.autograd.grad(out, leaves, self.grid(*out.shape) + 4)]


def _knn(given: Inputs) -> Sequence[Tensor]:
    # Mirrored, so that the centre is exactly the origin.
    halves = [given.grid(1, given.points // 2, channels) for channels in (3, 20)]
    clouds = [torch.cat([half, -half], dim=1) for half in halves]
    found = [ops.knn(x, k) for x in clouds for k in (given.k, 40)]
    with torch.autocast(given.device.type, torch.bfloat16):
        return [*found, ops.knn(clouds[1], given.k)]


def _layer(operator: Callable[..., tuple[Tensor, ...]], inputs: int, given: Inputs) -> list[Tensor]:
    x, weight = given.leaf(2, given.points // 4, 12), given.leaf(given.width, inputs)
    norm = given.norm(given.width)
    out, statistics = operator(x, weight, norm)
    return [*statistics, *given.with_gradients(out, x, weight, norm.gamma, norm.beta)]


def _graph(x: Tensor) -> Tensor:
    return ops.knn(x.cpu()[..., :3].double(), 9).to(x.device)


def _edge_conv(x: Tensor, weight: Tensor, norm: ops.NormParameters) -> tuple[Tensor, Tensor]:
    return ops.edge_conv(x, _graph(x), weight, norm)


def _odd_edge_conv(given: Inputs) -> Sequence[Tensor]:
    """At a width for which a GPU takes the general kernels, as it does for large clouds."""
    given.width = 7
    return _layer(_edge_conv, 24, given)


def _edge_block(x: Tensor, weight: Tensor, norm: ops.NormParameters) -> tuple[Tensor, Tensor]:
    # Its activations are off the grid. A diagonal second map keeps their order, and so the winners.
    diagonal = torch.diag(norm.beta)
    out, *statistics = ops.edge_block(x, _graph(x), (weight, norm), (diagonal, norm))
    return out, torch.cat(statistics, dim=1)


def _stacked(given: Inputs) -> Sequence[Tensor]:
    x, offsets = given.leaf(2, given.points // 4, 12), given.leaf(2, 20)
    weights = given.leaf(20, 12), given.leaf(given.width, 20)
    # Without a kink, no rounding can change a gate.
    first, second = ((weight, given.norm(len(weight), slope=1.0)) for weight in weights)
    out = ops.linear_norm(x.split(7, dim=2), *second, [first], offsets)[0]
    return given.with_gradients(out, x, offsets, *weights)


def _inference(given: Inputs) -> Sequence[Tensor]:
    """At the widths from which the CPU changes its methods."""
    x, weight = given.grid(2, given.points // 8 + 32, 128), given.grid(256, 256)
    norm = given.norm(256, frozen=True)
    with torch.no_grad():
        pooled = [ops.pooled_linear(x, weight[:, :128], norm, how)[0] for how in get_args(Pooling)]
        return [*pooled, _edge_conv(x, weight, norm)[0]]


def _standard_widths(bfloat16: bool, given: Inputs) -> Sequence[Tensor]:
    """At the widths that have kernels of their own on a GPU."""
    found = []
    with torch.autocast(given.device.type, torch.bfloat16, enabled=bfloat16):
        for inputs, pooling in zip((64, 128, 40), (None, *get_args(Pooling)), strict=True):
            x, weight = given.leaf(2, given.points // 4, inputs), given.leaf(128, inputs)
            layer = x, weight, given.norm(128, slope=1.0)
            out = (ops.pooled_linear(*layer, pooling) if pooling else ops.linear_norm(*layer))[0]
            # Of the widest product only the means are compared, since its rounding makes ties.
            found += given.with_gradients(out[..., -128:], x, weight)
    return found


def _mixed_moments(given: Inputs) -> Sequence[Tensor]:
    z = given.leaf(20, given.width)
    moments = [ops.mixed_moments(z, orders) for orders in ((2, 3), (7,))]
    return [result for each in moments for result in given.with_gradients(each, z)]


def _invariance(given: Inputs) -> Sequence[Tensor]:
    a, b = given.leaf(20, given.width), given.leaf(20, given.width)
    return given.with_gradients(ops.invariance(a, b), a, b)


def _views(given: Inputs) -> Sequence[Tensor]:
    maker = ViewMaker(EVERY_OPERATION, EVERY_OPERATION, given.points, 0, given.device)
    batch = torch.arange(2, device=given.device)
    return maker(given.grid(2, 2 * given.points, 3), batch, batch[1], batch[1])


def _farthest_points(given: Inputs) -> Sequence[Tensor]:
    return [ops.farthest_points(given.grid(2, given.points, 3), 20)]


def _uniform(given: Inputs) -> Sequence[Tensor]:
    return [philox.uniform(2**63 + 1, torch.tensor(7, device=given.device), 16, given.points)]


def _linear(given: Inputs) -> Sequence[Tensor]:
    x, weight = given.leaf(given.points, 12), given.leaf(given.width, 12)
    return given.with_gradients(ops.linear(x, weight), x, weight)


def _point_max(given: Inputs) -> Sequence[Tensor]:
    x = given.leaf(2, given.points, given.width)
    return given.with_gradients(ops.point_max(x), x)


def _dropout(given: Inputs) -> Sequence[Tensor]:
    x, draw = given.leaf(2, given.points, 3), ops.Draw(5, torch.tensor(7, device=given.device))
    return given.with_gradients(ops.dropout(x, 0.25, draw, 0), x)


PROBES: dict[str, Callable[[Inputs], Sequence[Tensor]]] = {
    "knn": _knn,
    "edge_conv": partial(_layer, _edge_conv, 24),
    "odd_edge_conv": _odd_edge_conv,
    "edge_block": partial(_layer, _edge_block, 24),
    "linear_norm": partial(_layer, ops.linear_norm, 12),
    "pooled_linear_max": partial(_layer, ops.pooled_linear, 12),
    "pooled_linear_max_mean": partial(_layer, partial(ops.pooled_linear, pooling="max-mean"), 12),
    "stacked": _stacked,
    "inference": _inference,
    "float32": partial(_standard_widths, False),
    ROUNDED: partial(_standard_widths, True),
    "mixed_moments": _mixed_moments,
    "invariance": _invariance,
    "views": _views,
    "farthest_points": _farthest_points,
    "linear": _linear,
    "point_max": _point_max,
    "dropout": _dropout,
    "uniform": _uniform,
}
