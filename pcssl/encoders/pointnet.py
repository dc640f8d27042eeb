"""PointNet (Qi et al., 2017): the plain net, and the three-layer net with an input T-Net."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from pcssl.encoders.base import Encoder
from pcssl.encoders.layers import LinearNorm, PooledLinear
from pcssl.encoders.options import EncoderOptions


def _trunk(widths: Sequence[int], bias: bool, last_slope: float = 0.0) -> nn.Sequential:
    """Pointwise layers from widths[0] channels on, the last of them max-pooled."""
    *inner, last = pairwise(widths)
    return nn.Sequential(
        *(LinearNorm(*sizes, bias=bias) for sizes in inner), PooledLinear(*last, last_slope, bias)
    )


class PointNet(Encoder):
    """No T-Net and no biases, with a ReLU after every layer."""

    def __init__(self, options: EncoderOptions) -> None:
        super().__init__(options, options.widths[-1])
        self.layers = _trunk([options.in_channels, *options.widths], bias=False)

    def encode(self, clouds: Tensor) -> Tensor:
        features: Tensor = self.layers(clouds)
        return features


class TNet(nn.Module):
    """Reads every channel of a cloud, and multiplies its xyz by the 3 x 3 matrix it predicts."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.layers = _trunk([in_channels, 64, 128, 1024], bias=True)
        self.dense = nn.Sequential(
            LinearNorm(1024, 512, bias=True), LinearNorm(512, 256, bias=True)
        )
        self.matrix = nn.Linear(256, 9)

    def forward(self, clouds: Tensor) -> Tensor:
        summary = self.dense(self.layers(clouds))
        # bfloat16 would round the coordinates to three digits.
        with torch.autocast(clouds.device.type, enabled=False):
            xyz = clouds[..., :3]
            aligned = torch.baddbmm(xyz, xyz, self.matrix(summary).unflatten(1, (3, 3)))
            return torch.cat([aligned, clouds[..., 3:]], dim=2)


class AlignedPointNet(Encoder):
    """A T-Net, then layers with biases and no ReLU after the last."""

    def __init__(self, options: EncoderOptions) -> None:
        super().__init__(options, options.widths[-1])
        self.tnet = TNet(options.in_channels)
        self.layers = _trunk([options.in_channels, *options.widths], bias=True, last_slope=1.0)

    def encode(self, clouds: Tensor) -> Tensor:
        features: Tensor = self.layers(self.tnet(clouds))
        return features
