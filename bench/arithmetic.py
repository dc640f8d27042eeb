"""The products that a workload cannot do without, counted from its layers' sizes.

Each count is one cloud's multiply-adds, as [forward, backward], in pcssl's algebra. Sums, selection
and products of weights with weights are left out.
"""

from itertools import pairwise

import numpy as np


def dense(rows, *widths):
    return sum(np.array([1, 2]) * rows * inputs * outputs for inputs, outputs in pairwise(widths))


def pooled_max(rows, inputs, outputs, pools=1):
    """Training adds the input's covariance, its gradient, and a sparse row for each winner."""
    return np.array([rows * inputs * outputs, 2 * inputs * (rows * inputs + pools * outputs)])


def knn(points, *channels):
    return np.array([points * points * sum(channels), 0])


def edge_conv(points, inputs, outputs):
    return dense(points, inputs, 2 * outputs)


def edge_block(points, inputs, outputs, k=40):
    return edge_conv(points, inputs, 64) + pooled_max(points * k, 64, outputs, pools=points)


def pooled_linear(points, inputs, outputs, pooling):
    return (pooled_max if pooling == "max" else dense)(points, inputs, outputs)


def _dgcnn(n):
    blocks = sum(edge_conv(n, *sizes) for sizes in pairwise([3, 64, 64, 128, 256]))
    return knn(n, 3, 64, 64, 128) + blocks + dense(n, 512, 1024)


def _pointnet(n, *widths):
    return dense(n, *widths, 128) + pooled_max(n, 128, 1024)


def _tnet(n, inputs, size):
    return _pointnet(n, inputs, 64) + dense(1, 1024, 512, 256, size**2) + dense(n, size, size)


def _dgcnn_trunk(n, inputs, k):
    blocks = edge_block(n, inputs, 64, k) + edge_block(n, 64, 64, k) + edge_conv(n, 64, 64)
    return knn(n, 3, 64, 64) + blocks + pooled_max(n, 192, 1024)


def _dgcnn_partseg(n):
    transform = knn(n, 3) + edge_block(n, 3, 128) + pooled_max(n, 128, 1024)
    of_cloud = dense(1, 1024, 512, 256, 9) + dense(1, 16, 64) + dense(1, 1088, 256)
    return transform + of_cloud + _dgcnn_trunk(n, 3, 40) + dense(n, 192, 256, 256, 128, 50)


def _dgcnn_semseg(n):
    return _dgcnn_trunk(n, 9, 20) + dense(1, 1024, 512) + dense(n, 192, 512, 256, 13)


def _pointnet_partseg(n):
    trunk = _tnet(n, 3, 3) + _tnet(n, 128, 128) + dense(n, 3, 64, 128, 128, 512, 2048)
    return trunk + dense(1, 2064, 256) + dense(n, 2880, 256, 256, 128, 50)


def _pointnet_semseg(n):
    trunk = _tnet(n, 9, 3) + _tnet(n, 64, 64) + _pointnet(n, 9, 64)
    return trunk + dense(1, 1024, 512) + dense(n, 64, 512, 256, 128, 13)


NETWORKS = {
    "dgcnn": _dgcnn,
    "pointnet": lambda n: _pointnet(n, 3, 64, 64, 64),
    "pointnet-tnet": lambda n: _tnet(n, 3, 3) + _pointnet(n, 3, 64),
    "dgcnn-partseg": _dgcnn_partseg,
    "dgcnn-semseg": _dgcnn_semseg,
    "pointnet-partseg": _pointnet_partseg,
    "pointnet-semseg": _pointnet_semseg,
}
_LAYERS = {
    "edge_conv": edge_conv,
    "edge_block": edge_block,
    "linear_norm": lambda points, inputs, outputs: dense(points, inputs, outputs),
    "pooled_linear": pooled_linear,
}


def gigaflop(workload, clouds=1, **size):
    """That of one run. kNN alone has no floor, since a tree needs none of its product."""
    if workload in _LAYERS:
        return 2e-9 * clouds * _LAYERS[workload](**size).sum()
    if "encoder" not in size:
        return None
    forward, backward = NETWORKS[size["encoder"]](size["points"])
    return 2e-9 * clouds * (forward if workload == "embedding" else forward + backward)
