"""DGCNN's segmentation trunks (Wang et al., 2019)."""

from torch import Tensor, nn

from pcssl import ops
from pcssl.encoders.base import PointFeatures, Trunk
from pcssl.encoders.dgcnn import SLOPE, block_outputs
from pcssl.encoders.layers import EdgeBlock, EdgeConv, Linear, LinearNorm, PooledLinear, Stack
from pcssl.encoders.options import DGCNNTrunkOptions
from pcssl.encoders.pointnet import transformed


class TransformNet(nn.Module):
    """Predicts (B, 3, 3) matrices from the edges of xyz. It starts as the identity."""

    def __init__(self) -> None:
        super().__init__()
        self.block = EdgeBlock(3, 64, 128, SLOPE)
        self.pooled = PooledLinear(128, 1024, SLOPE)
        self.dense = Stack(LinearNorm(1024, 512, SLOPE), LinearNorm(512, 256, SLOPE))
        self.matrix = Linear(256, 9)
        nn.init.zeros_(self.matrix.weight)
        nn.init.eye_(self.matrix.bias.view(3, 3))

    def forward(self, xyz: Tensor, neighbors: Tensor) -> Tensor:
        entries: Tensor = self.matrix(self.dense(self.pooled(self.block(xyz, neighbors))))
        return entries.view(-1, 3, 3)


class SceneDGCNN(Trunk):
    """Two two-layer edge blocks and one EdgeConv, whose outputs are a point's features."""

    def __init__(self, options: DGCNNTrunkOptions) -> None:
        a, b, c, d, e, last = options.widths
        super().__init__(options, last, b + d + e, options.k)
        self.k = options.k
        self.position = slice(options.position_channel, options.position_channel + 3)
        self.blocks = nn.ModuleList(
            [
                EdgeBlock(options.in_channels, a, b, SLOPE),
                EdgeBlock(b, c, d, SLOPE),
                EdgeConv(d, e, SLOPE),
            ]
        )
        self.pooled = PooledLinear(b + d + e, last, SLOPE)

    def describe(self, clouds: Tensor) -> PointFeatures:
        outputs = block_outputs(self.blocks, clouds, clouds[..., self.position], self.k)
        return PointFeatures(self.pooled(outputs), outputs)


class PartDGCNN(SceneDGCNN):
    """The same, after a transform net."""

    def __init__(self, options: DGCNNTrunkOptions) -> None:
        super().__init__(options)
        self.transform_net = TransformNet()

    def describe(self, clouds: Tensor) -> PointFeatures:
        xyz = clouds[..., :3]
        return super().describe(transformed(clouds, self.transform_net(xyz, ops.knn(xyz, self.k))))
