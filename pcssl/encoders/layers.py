"""The fused layers as torch modules: a linear map, BatchNorm and LeakyReLU in each."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from pcssl import ops
from pcssl.ops.pooled_linear import Pooling


class Norm(nn.Module):
    """The state of a fused BatchNorm, with the names and the update rule of nn.BatchNorm1d."""

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(self, channels: int, eps: float = 1e-5, momentum: float | None = 0.1) -> None:
        super().__init__()
        self.eps, self.momentum = eps, momentum
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))
        self.register_buffer("num_batches_tracked", torch.tensor(0))

    def reset_running_stats(self) -> None:
        self.running_mean.zero_()
        self.running_var.fill_(1)
        self.num_batches_tracked.zero_()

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
        count, mean, variance = statistics.to(self.running_mean.dtype)
        self.num_batches_tracked += 1
        share = 1 / self.num_batches_tracked if self.momentum is None else self.momentum
        self.running_mean.lerp_(mean if input_bias is None else mean + input_bias, share)
        self.running_var.lerp_(variance * (count / (count - 1)), share)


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

    def _run(self, operator: Callable[..., tuple[Tensor, Tensor]]) -> Tensor:
        out, statistics = operator(self.weight, self.norm.parameters_for(self.slope, self.bias))
        if self.norm.training:
            self.norm.track(statistics, self.bias)
        return out


class LinearNorm(_NormalizedLayer):
    """(..., in_features) to (..., out_features), normalised over all leading axes."""

    def forward(self, x: Tensor) -> Tensor:
        return self._run(partial(ops.linear_norm, x))


class EdgeConv(_NormalizedLayer):
    """(B, N, in_features) and neighbours (B, N, k) to (B, N, out_features)."""

    def __init__(self, in_features: int, out_features: int, slope: float = 0.2) -> None:
        super().__init__(2 * in_features, out_features, slope)

    def forward(self, x: Tensor, neighbors: Tensor) -> Tensor:
        return self._run(partial(ops.edge_conv, x, neighbors))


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

    def forward(self, x: Tensor | Sequence[Tensor]) -> Tensor:
        return self._run(partial(ops.pooled_linear, x, pooling=self.pooling))
