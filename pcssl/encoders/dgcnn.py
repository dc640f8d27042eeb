"""DGCNN's classification trunk (Wang et al., 2019), without a transform net."""

from itertools import pairwise

from torch import Tensor, nn

from pcssl import ops
from pcssl.encoders.base import Encoder
from pcssl.encoders.layers import EdgeConv, PooledLinear
from pcssl.encoders.options import DGCNNOptions

SLOPE = 0.2


def block_outputs(blocks: nn.ModuleList, x: Tensor, position: Tensor, k: int) -> list[Tensor]:
    """The first block's graph is that of `position`, and each later one's that of its input."""
    outputs = []
    for block in blocks:
        x = position = block(x, ops.knn(position, k))
        outputs.append(x)
    return outputs


class DGCNN(Encoder):
    """EdgeConv blocks, each on the graph of its own input, then one layer on all their outputs."""

    def __init__(self, options: DGCNNOptions) -> None:
        *widths, last = options.widths
        super().__init__(options, last if options.pooling == "max" else 2 * last, options.k)
        self.k = options.k
        self.blocks = nn.ModuleList(
            EdgeConv(*sizes, SLOPE) for sizes in pairwise([options.in_channels, *widths])
        )
        self.pooled = PooledLinear(sum(widths), last, SLOPE, pooling=options.pooling)

    def encode(self, clouds: Tensor) -> Tensor:
        # The first graph is spatial: colours and normals say nothing about nearness.
        features: Tensor = self.pooled(block_outputs(self.blocks, clouds, clouds[..., :3], self.k))
        return features
