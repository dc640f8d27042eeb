"""The networks and losses written straight from their equations in eager PyTorch.

They share no code with pcssl. The benchmarks time them, and the tests use them as an oracle.
Tensors stay channels-last, which is eager PyTorch's fastest layout for these networks.
"""

from itertools import pairwise

import torch
from torch import nn


def knn(x, k):
    with torch.no_grad(), torch.autocast(x.device.type, enabled=False):
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        squares = x.square().sum(-1)
        scores = torch.baddbmm(squares[:, None], x, x.mT, beta=-1, alpha=2)
        return scores.topk(k, dim=-1).indices


class Unit(nn.Module):
    """A 1 x 1 convolution, BatchNorm and LeakyReLU on the last axis."""

    def __init__(self, inputs, outputs, slope=0.0, bias=False):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 1, bias=bias)
        self.norm = nn.BatchNorm2d(outputs)
        self.slope = slope

    def forward(self, x):
        image = x.reshape(len(x), -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
        image = self.norm(self.conv(image))
        if self.slope != 1:
            image = nn.functional.leaky_relu_(image, self.slope) if self.slope else image.relu_()
        return image.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


def edge_features(x, neighbors):
    clouds, points, channels = x.shape
    rows = neighbors + torch.arange(clouds, device=x.device)[:, None, None] * points
    others = x.reshape(-1, channels).index_select(0, rows.flatten()).view(*rows.shape, -1)
    own = x[:, :, None].expand_as(others)
    return torch.cat([others - own, own], dim=-1)


class EdgeConv(nn.Sequential):
    """One unit or more on every edge, then the maximum over neighbours."""

    def __init__(self, inputs, *widths):
        super().__init__(*(Unit(*sizes, 0.2) for sizes in pairwise([2 * inputs, *widths])))

    def forward(self, x, neighbors):
        return super().forward(edge_features(x, neighbors)).max(dim=2).values


class Pooled(Unit):
    def __init__(self, inputs, outputs, slope=0.0, bias=False, pooling="max"):
        super().__init__(inputs, outputs, slope, bias)
        self.pooling = pooling

    def forward(self, x):
        x = super().forward(x)
        maxima = x.max(dim=1).values
        return maxima if self.pooling == "max" else torch.cat([maxima, x.mean(dim=1)], dim=1)


class DGCNN(nn.Module):
    def __init__(self, in_channels=3, widths=(64, 64, 128, 256, 1024), k=20, pooling="max-mean"):
        super().__init__()
        self.blocks = nn.ModuleList(EdgeConv(*s) for s in pairwise([in_channels, *widths[:-1]]))
        self.pooled = Pooled(sum(widths[:-1]), widths[-1], 0.2, pooling=pooling)
        self.k = k

    def forward(self, x):
        outputs = []
        for block in self.blocks:
            x = block(x, knn(x if outputs else x[..., :3], self.k))
            outputs.append(x)
        return self.pooled(torch.cat(outputs, dim=-1))


class PointNet(nn.Sequential):
    def __init__(self, in_channels=3, widths=(64, 64, 64, 128, 1024), bias=False, last_slope=0.0):
        *inner, last = pairwise([in_channels, *widths])
        super().__init__(*(Unit(*s, bias=bias) for s in inner), Pooled(*last, last_slope, bias))


class TNet(nn.Sequential):
    def __init__(self, inputs, size):
        super().__init__(
            PointNet(inputs, (64, 128, 1024), bias=True),
            Unit(1024, 512, bias=True),
            Unit(512, 256, bias=True),
            nn.Linear(256, size * size),
        )
        self.size = size

    def forward(self, x):
        return super().forward(x).view(-1, self.size, self.size) + torch.eye(
            self.size, device=x.device
        )


def move_xyz(x, matrices):
    return torch.cat([x[..., :3] @ matrices, x[..., 3:]], dim=-1)


class AlignedPointNet(nn.Module):
    def __init__(self, in_channels=3, widths=(64, 128, 1024)):
        super().__init__()
        self.tnet = TNet(in_channels, 3)
        self.layers = PointNet(in_channels, widths, bias=True, last_slope=1)

    def forward(self, x):
        return self.layers(move_xyz(x, self.tnet(x)))


ENCODERS = {"dgcnn": DGCNN, "pointnet": PointNet, "pointnet-tnet": AlignedPointNet}


def _standardized(z):
    return nn.functional.batch_norm(z, None, None, training=True)


def dense_moments(z):
    """Orders 2 and 3 from the D x D and D x D x D tensors of moments."""
    z, (samples, d) = _standardized(z), z.shape
    second = z.T @ z / samples
    third = ((z[:, :, None] * z[:, None]).flatten(1).T @ z / samples).view(d, d, d)
    differ = ~torch.eye(d, dtype=torch.bool, device=z.device)
    distinct = differ[:, :, None] & differ[:, None] & differ
    pairs, triples = (second * differ).square().sum(), (third * distinct).square().sum()
    return torch.stack([pairs / (d * (d - 1)), triples / (d * (d - 1) * (d - 2))])


def pair_moments(z):
    """The same from power sums over pairs of samples: the best form in plain PyTorch."""
    z, d = _standardized(z), z.shape[1]
    squares = z * z
    p1, p2, p3 = (power @ power.T for power in (z, squares, squares * z))
    pairs, triples = (p1 * p1 - p2).mean(), (p1 * (p1 * p1 - 3 * p2) + 2 * p3).mean()
    return torch.stack([pairs / (d * (d - 1)), triples / (d * (d - 1) * (d - 2))])
