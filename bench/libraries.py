"""Other libraries' kNN and EdgeConv, each at its best settings."""

from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import torch
from torch import nn

from bench import textbook

_MODULES = {"pyg": "torch_geometric", "faiss": "faiss"}


def why_missing(side):
    module = _MODULES.get(side.removesuffix("-compiled"))
    return (
        f"{module} is missing: pip install '.[bench]'" if module and not find_spec(module) else ""
    )


def _each_cloud(search):
    """Neither library knows batches. A thread for each cloud beats all threads on one."""

    def knn(x, k):
        clouds = min(len(x), torch.get_num_threads())
        threads = torch.get_num_threads() // clouds
        with ThreadPoolExecutor(clouds) as pool:
            found = pool.map(lambda cloud: search(cloud, k, threads), x.numpy())
            return torch.from_numpy(np.stack(list(found)))

    return knn


@_each_cloud
def faiss_knn(cloud, k, threads):
    import faiss

    faiss.omp_set_num_threads(threads)
    return faiss.knn(cloud, cloud, k)[1]


@_each_cloud
def scipy_knn(cloud, k, threads):
    from scipy.spatial import KDTree

    tree = KDTree(cloud, leafsize=32, balanced_tree=False, compact_nodes=False)
    # In the tree's own order, one query finds the last one's leaves in the cache.
    found = np.empty((len(cloud), k), np.int64)
    found[tree.indices] = tree.query(tree.data[tree.indices], k, workers=threads)[1]
    return found


def flashlib_knn(x, k):
    from flashlib import flash_knn

    return flash_knn(x, x, k, return_distances=False)


class _AsOneCloud(nn.Sequential):
    def forward(self, edges):
        return super().forward(edges[None])[0]


class GeometricEdgeConv(nn.Module):
    """PyTorch Geometric's EdgeConv round a textbook block's layers, which beat its own MLP."""

    def __init__(self, block):
        from torch_geometric.nn import EdgeConv

        super().__init__()
        self.layer = EdgeConv(nn.Identity(), aggr="max")
        self.layer.nn = _AsOneCloud(*block)  # the constructor would draw new weights
        weight = block[0].conv.weight  # its edges are [x_i, x_j - x_i]
        weight.data = weight.data.roll(weight.shape[1] // 2, dims=1)

    def forward(self, x, neighbors):
        clouds, points, k = neighbors.shape
        ends = neighbors + torch.arange(clouds)[:, None, None] * points
        edges = torch.stack([ends.flatten(), torch.arange(ends.numel()) // k])
        return self.layer(x.flatten(0, 1), edges).view(clouds, points, -1)


def geometric(module):
    """The textbook's `module`, with PyTorch Geometric's layer for each EdgeConv."""
    if isinstance(module, textbook.EdgeConv):
        return GeometricEdgeConv(module)
    for name, part in module.named_children():
        setattr(module, name, geometric(part))
    return module
