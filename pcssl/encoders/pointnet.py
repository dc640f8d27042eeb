"""PointNet (Qi et al., 2017): the plain net, and the three-layer net with an input T-Net."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from pcssl.encoders.base import Encoder
from pcssl.encoders.layers import Linear, LinearNorm, PooledLinear, Stack
from pcssl.encoders.options import EncoderOptions


def pooled_layers(widths: Sequence[int], bias: bool, last_slope: float = 0.0) -> Stack:
    """Pointwise layers from widths[0] channels on, the last of them max-pooled."""
    *inner, last = pairwise(widths)
    return Stack(
        *(LinearNorm(*sizes, bias=bias) for sizes in inner), PooledLinear(*last, last_slope, bias)
    )


def transformed(x: Tensor, matrices: Tensor) -> Tensor:
    """Multiply the first d channels of x (B, N, C) by matrices (B, d, d)."""
    size = matrices.shape[1]
    # bfloat16 would round the coordinates to three digits.
    with torch.autocast(x.device.type, enabled=False):
        moved = x[..., :size].to(matrices.dtype) @ matrices
    return moved if size == x.shape[2] else torch.cat([moved, x[..., size:]], dim=2)


class TNet(nn.Module):
    """Predicts (B, size, size) matrices from every channel of x (B, N, in_channels)."""

    def __init__(self, in_channels: int, size: int, start_as_identity: bool = True) -> None:
        super().__init__()
        self.size = size
        self.layers = pooled_layers([in_channels, 64, 128, 1024], bias=True)
        self.dense = Stack(LinearNorm(1024, 512, bias=True), LinearNorm(512, 256, bias=True))
        self.matrix = Linear(256, size * size)
        if start_as_identity:
            nn.init.zeros_(self.matrix.weight)
            nn.init.zeros_(self.matrix.bias)

    def forward(self, x: Tensor) -> Tensor:
        offsets: Tensor = self.matrix(self.dense(self.layers(x))).view(-1, self.size, self.size)
        return offsets + torch.eye(self.size, device=x.device, dtype=offsets.dtype)


class PointNet(Encoder):
    """No T-Net and no biases, with a ReLU after every layer."""

    def __init__(self, options: EncoderOptions) -> None:
        super().__init__(options, options.widths[-1])
        self.layers = pooled_layers([options.in_channels, *options.widths], bias=False)

    def encode(self, clouds: Tensor) -> Tensor:
        features: Tensor = self.layers(clouds)
        return features


class AlignedPointNet(Encoder):
    """A T-Net, then layers with biases and no ReLU after the last."""

    def __init__(self, options: EncoderOptions) -> None:
        super().__init__(options, options.widths[-1])
        self.tnet = TNet(
            options.in_channels, 3, start_as_identity=False
        )  # as in OcCo and PointSmile
        self.layers = pooled_layers([options.in_channels, *options.widths], True, last_slope=1.0)

    def encode(self, clouds: Tensor) -> Tensor:
        features: Tensor = self.layers(transformed(clouds, self.tnet(clouds)))
        return features
