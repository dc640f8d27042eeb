"""Native operators, each with the plain PyTorch reference that specifies it.

Shapes: B clouds, N points, C channels, k neighbours, D features. Tensors are channels-last.
"""

from pcssl.ops.backends import backend_name, check_indices, use_backend
from pcssl.ops.dropout import Draw, dropout
from pcssl.ops.edge_block import edge_block
from pcssl.ops.edge_conv import edge_conv
from pcssl.ops.farthest_points import farthest_points
from pcssl.ops.knn import knn
from pcssl.ops.linear import linear
from pcssl.ops.linear_norm import linear_norm
from pcssl.ops.memory import release_memory
from pcssl.ops.moments import invariance, mixed_moments
from pcssl.ops.norm import NormParameters
from pcssl.ops.point_max import point_max
from pcssl.ops.pooled_linear import pooled_linear
from pcssl.ops.views import make_views

__all__ = [
    "Draw",
    "NormParameters",
    "backend_name",
    "check_indices",
    "dropout",
    "edge_block",
    "edge_conv",
    "farthest_points",
    "invariance",
    "knn",
    "linear",
    "linear_norm",
    "make_views",
    "mixed_moments",
    "point_max",
    "pooled_linear",
    "release_memory",
    "use_backend",
]
