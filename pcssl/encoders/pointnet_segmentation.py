"""PointNet's segmentation trunks, as OcCo has them: each with an input and a feature T-Net."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from pcssl import ops
from pcssl.encoders.base import PointFeatures, Trunk
from pcssl.encoders.layers import LinearNorm, PooledLinear
from pcssl.encoders.options import EncoderOptions
from pcssl.encoders.pointnet import TNet, transformed


def orthogonality_penalty(matrices: Tensor) -> Tensor:
    """Half the squared Frobenius norm of A A^T - I, for each of the (B, d, d) matrices."""
    with torch.autocast(matrices.device.type, enabled=False):
        identity = torch.eye(matrices.shape[1], device=matrices.device)
        return (matrices @ matrices.mT - identity).square().sum((1, 2)) / 2


class _TwiceAligned(Trunk):
    """The feature T-Net acts on the output of the first `aligned_after` layers."""

    def __init__(self, options: EncoderOptions, aligned_after: int, point_features: int) -> None:
        super().__init__(options, options.widths[-1], point_features)
        *inner, last = pairwise([options.in_channels, *options.widths])
        aligned = options.widths[aligned_after - 1]
        self.aligned_after = aligned_after
        self.tnet = TNet(options.in_channels, 3)
        self.layers = nn.ModuleList(LinearNorm(*sizes, bias=True) for sizes in inner)
        self.feature_tnet = TNet(aligned, aligned)
        self.pooled = PooledLinear(*last, slope=1.0, bias=True)

    def _inner_outputs(self, clouds: Tensor) -> tuple[list[Tensor], Tensor]:
        """Each layer's output but the last's, and the feature T-Net's matrices."""
        x, outputs = transformed(clouds, self.tnet(clouds)), []
        for number, layer in enumerate(self.layers, start=1):
            x = layer(x)
            if number == self.aligned_after:
                matrices = self.feature_tnet(x)
                x = transformed(x, matrices)
            outputs.append(x)
        return outputs, matrices

    def encode(self, clouds: Tensor) -> Tensor:
        features: Tensor = self.pooled(self._inner_outputs(clouds)[0][-1])
        return features


class PartPointNet(_TwiceAligned):
    """A point's features are the outputs of all five layers."""

    def __init__(self, options: EncoderOptions) -> None:
        super().__init__(options, 3, sum(options.widths))

    def describe(self, clouds: Tensor) -> PointFeatures:
        outputs, matrices = self._inner_outputs(clouds)
        last = self.pooled.unpooled(outputs[-1])
        summary = ops.point_max(last)
        return PointFeatures(summary, [*outputs, last], orthogonality_penalty(matrices))


class ScenePointNet(_TwiceAligned):
    """A point's features are the first layer's output, transformed."""

    def __init__(self, options: EncoderOptions) -> None:
        super().__init__(options, 1, options.widths[0])

    def describe(self, clouds: Tensor) -> PointFeatures:
        outputs, matrices = self._inner_outputs(clouds)
        return PointFeatures(self.pooled(outputs[-1]), outputs[:1], orthogonality_penalty(matrices))
