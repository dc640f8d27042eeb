"""The fused layers as torch modules: a linear map, BatchNorm and LeakyReLU in each."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import cast

import torch
from torch import Tensor, nn

from pcssl import ops
from pcssl.ops.fused_layer import Layer
from pcssl.ops.pooled_linear import Pooling


class Norm(nn.Module):
    """The state of a fused BatchNorm, with the names and the update rule of nn.BatchNorm1d."""

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(self, channels: int, eps: float = 1e-5, momentum: float | None = 0.1) -> None:
        super().__init__()
        self.eps, self.momentum, self._restarted = eps, momentum, False
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))
        self.register_buffer("num_batches_tracked", torch.tensor(0))

    def reset_running_stats(self) -> None:
        self.running_mean.zero_()
        self.running_var.fill_(1)
        self.num_batches_tracked.zero_()

    def restart_running_stats(self) -> None:
        """Let the next batches replace the statistics: as their mean, until the momentum is more.

        A decaying average alone keeps enough of a variance of 1 to spoil a run of few steps.
        """
        self.num_batches_tracked.zero_()
        self._restarted = True

    def parameters_for(self, slope: float, input_bias: Tensor | None) -> ops.NormParameters:
        """The operators know no bias before the BatchNorm, so it is folded into beta."""
        frozen = None if self.training else torch.stack([self.running_mean, self.running_var])
        beta: Tensor = self.bias
        if input_bias is not None:
            # The batch's own mean cancels it, and its gradient is then exactly zero.
            gain = 0 if self.training else self.weight * (self.running_var + self.eps).rsqrt()
            beta = beta + gain * input_bias
        return ops.NormParameters(self.weight, beta, frozen, self.eps, slope)

    @torch.no_grad()
    def track(self, statistics: Tensor, input_bias: Tensor | None) -> None:
        if not self.training:
            return
        count, mean, variance = statistics.to(self.running_mean.dtype)
        self.num_batches_tracked += 1
        share = 1 / self.num_batches_tracked if self.momentum is None else self.momentum
        if self._restarted:
            share = (1 / self.num_batches_tracked).clamp(min=self.momentum or 0).to(mean.dtype)
        self.running_mean.lerp_(mean if input_bias is None else mean + input_bias, share)
        self.running_var.lerp_(variance * (count / (count - 1)), share)


class Linear(nn.Linear):
    """nn.Linear on pcssl's product, which autocast does not round."""

    def forward(self, x: Tensor) -> Tensor:
        out = ops.linear(x, self.weight)
        return out if self.bias is None else out + self.bias


class _NormalizedLayer(nn.Module):
    """Weights start as nn.Linear's do. The LeakyReLU's `slope` is 0 for ReLU and 1 for none."""

    def __init__(
        self, in_features: int, out_features: int, slope: float = 0.0, bias: bool = False
    ) -> None:
        super().__init__()
        linear = nn.Linear(in_features, out_features, bias)
        self.weight = linear.weight
        self.bias: nn.Parameter | None = linear.bias
        self.norm, self.slope = Norm(out_features), slope

    def extra_repr(self) -> str:
        return f"{self.weight.shape[1]}, {self.weight.shape[0]}, slope={self.slope}"

    def as_layer(self) -> Layer:
        return self.weight, self.norm.parameters_for(self.slope, self.bias)


def _tracked(results: Sequence[Tensor], *layers: _NormalizedLayer) -> Tensor:
    """An operator's output, once each layer has taken its statistics."""
    for layer, statistics in zip(layers, results[1:], strict=True):
        layer.norm.track(statistics, layer.bias)
    return results[0]


class LinearNorm(_NormalizedLayer):
    """(..., in_features), whole or in parts, to (..., out_features), normalised over all rows."""

    def forward(self, x: Tensor | Sequence[Tensor], before: Sequence["LinearNorm"] = ()) -> Tensor:
        """The layers `before` run first, in the same operator."""
        earlier = [layer.as_layer() for layer in before]
        return _tracked(ops.linear_norm(x, *self.as_layer(), earlier), *before, self)

    def on_points(
        self, per_cloud: Tensor, per_point: Sequence[Tensor], after: Sequence["LinearNorm"] = ()
    ) -> Tensor:
        """As if each point had its cloud's (B, K) features before its own, which are mapped once.

        The layers `after` follow in the same operator.
        """
        (weight, norm), shared = self.as_layer(), per_cloud.shape[1]
        *earlier, last = (weight[:, shared:], norm), *(layer.as_layer() for layer in after)
        offsets = ops.linear(per_cloud, weight[:, :shared])
        return _tracked(ops.linear_norm(per_point, *last, earlier, offsets), self, *after)

    def with_step_before_norm(self, x: Tensor, step: Callable[[Tensor], Tensor]) -> Tensor:
        """Apply `step`, such as dropout, between the linear map and the BatchNorm."""
        y = step(nn.functional.linear(x, self.weight, self.bias))
        identity = torch.eye(len(self.weight), device=x.device, dtype=self.weight.dtype)
        out, statistics = ops.linear_norm(y, identity, self.norm.parameters_for(self.slope, None))
        self.norm.track(statistics, None)
        return out


class EdgeConv(_NormalizedLayer):
    """(B, N, in_features) and neighbours (B, N, k) to (B, N, out_features)."""

    def __init__(self, in_features: int, out_features: int, slope: float = 0.2) -> None:
        super().__init__(2 * in_features, out_features, slope)

    def forward(self, x: Tensor, neighbors: Tensor) -> Tensor:
        return _tracked(ops.edge_conv(x, neighbors, *self.as_layer()), self)


class EdgeBlock(nn.Module):
    """Like EdgeConv, with a second layer on every edge before the maximum."""

    def __init__(
        self, in_features: int, hidden: int, out_features: int, slope: float = 0.2
    ) -> None:
        super().__init__()
        self.first = _NormalizedLayer(2 * in_features, hidden, slope)
        self.second = _NormalizedLayer(hidden, out_features, slope)

    def forward(self, x: Tensor, neighbors: Tensor) -> Tensor:
        layers = self.first, self.second
        return _tracked(
            ops.edge_block(x, neighbors, *(each.as_layer() for each in layers)), *layers
        )


class PooledLinear(_NormalizedLayer):
    """(B, N, in_features), whole or in parts, to maxima (B, out_features), then any means."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        slope: float = 0.0,
        bias: bool = False,
        pooling: Pooling = "max",
    ) -> None:
        super().__init__(in_features, out_features, slope, bias)
        self.pooling = pooling

    def forward(self, x: Tensor | Sequence[Tensor], before: Sequence[LinearNorm] = ()) -> Tensor:
        """The layers `before` run first, in the same operator."""
        earlier = [layer.as_layer() for layer in before]
        results = ops.pooled_linear(x, *self.as_layer(), self.pooling, earlier)
        return _tracked(results, *before, self)

    def unpooled(self, x: Tensor) -> Tensor:
        """The activations (B, N, out_features) that forward would pool."""
        return _tracked(ops.linear_norm(x, *self.as_layer()), self)


class Stack(nn.Sequential):
    """LinearNorm layers, perhaps with a PooledLinear at the end, as one operator.

    This is faster than nn.Sequential in half the memory, but only the last layer's hooks run.
    """

    def forward(self, x: Tensor | Sequence[Tensor]) -> Tensor:
        *before, last = layers = cast(list[LinearNorm], list(self))
        if len({layer.norm.training for layer in layers}) == 1:
            return cast(Tensor, last(x, before))
        # One operator cannot have both frozen and training BatchNorms.
        return cast(Tensor, reduce(lambda out, layer: layer(out), layers, x))
