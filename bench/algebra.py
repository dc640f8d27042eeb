"""pcssl's algebra in plain PyTorch: with torch.compile, the fair rival of its kernels.

Each layer takes over the weights of a textbook layer, and trains as that does. It keeps no running
statistics. The backward formulas are autograd's, but where a sum or a product can be saved.
"""

import torch
from torch import nn
from torch.nn import functional

from bench import textbook, textbook_tasks
from bench.algebra_parts import AtEnds, Graph, Scatter, product, winning_ends, winning_points


class Unit(nn.Module):
    def __init__(self, unit, convolution):
        super().__init__()
        # The batch's mean cancels any bias before the BatchNorm.
        self.weight = nn.Parameter(unit.conv.weight.detach().flatten(1))
        self.gamma, self.beta, self.eps = unit.norm.weight, unit.norm.bias, unit.norm.eps
        self.slope, self.convolution = unit.slope, convolution

    def forward(self, x):
        return self.normalized(product(x, self.weight, self.convolution))

    def normalized(self, y):
        out = functional.batch_norm(y.flatten(0, -2), None, None, self.gamma, self.beta, True)
        return functional.leaky_relu(out, self.slope).view(y.shape)

    def signed_weight(self):
        """With the scale's sign folded in, the largest product gives the largest activation."""
        return torch.where(self.gamma[:, None] < 0, -self.weight, self.weight)

    def activated(self, y, mean, variance):
        """For products with the signed weight."""
        scale = self.gamma.abs() * (variance + self.eps).rsqrt()
        return functional.leaky_relu(y * scale + (self.beta - mean * scale), self.slope)


class PooledMax(Unit):
    """The statistics come from the narrow input, and only the winners have a gradient."""

    def forward(self, x):
        weight, rows = self.signed_weight(), x.flatten(0, 1)
        centre = rows.mean(dim=0)
        covariance = Scatter.apply(rows - centre, self.convolution) / len(rows)
        variance = (weight @ covariance * weight).sum(dim=1)
        winners = winning_points(x.detach(), weight.detach(), self.convolution)
        won = x.gather(1, winners[..., None].expand(-1, -1, x.shape[2]))
        return self.activated((won * weight).sum(dim=2), weight @ centre, variance)


class PooledMaxMean(Unit):
    def forward(self, x):
        out = super().forward(x)
        return torch.cat([out.amax(dim=1), out.mean(dim=1)], dim=1)


class EdgeConv(nn.Module):
    """An edge's first product is P at its end plus Q at its start."""

    def __init__(self, block, convolution):
        super().__init__()
        self.units = nn.ModuleList(Unit(unit, convolution) for unit in block)

    def forward(self, x, neighbors):
        first, graph, k = self.units[0], Graph.of(neighbors), neighbors.shape[2]
        of_end, of_start = first.signed_weight().chunk(2, dim=1)
        p, q = (
            product(x.flatten(0, 1), weight, first.convolution)
            for weight in (of_end, of_start - of_end)
        )
        sums, degree = AtEnds.apply(p, *graph, True), graph.starts.diff()[:, None]
        mean = (sums / k + q).mean(dim=0)
        squares = ((degree * p * p + 2 * q * sums) / k + q * q).mean(dim=0)
        statistics = mean, squares - mean * mean
        if len(self.units) == 1:
            won = p.gather(0, winning_ends(p.detach(), graph.ends))
            out = first.activated(won + q, *statistics)
        else:
            edges = AtEnds.apply(p, *graph, False) + q[:, None]
            out = self._second_layer(first.activated(edges, *statistics))
        return out.view(*x.shape[:2], -1)

    def _second_layer(self, hidden):
        """Three dense products, as many as the covariance's form has, without its scatter."""
        second = self.units[1]
        y = product(hidden, second.signed_weight(), second.convolution)
        mean, squares = y.mean(dim=(0, 1)), y.square().mean(dim=(0, 1))
        return second.activated(y.amax(dim=1), mean, squares - mean * mean)


class Segmenter(nn.Module):
    """The head's first layer maps a cloud's own features once, not at every point."""

    def __init__(self, network, convolution):
        super().__init__()
        self.network = _with_converted_parts(network, convolution)

    def forward(self, x, category=None):
        summary, per_point = self.network.describe(x, category)
        first, *others = self.network.head
        of_cloud, of_point = first.weight.tensor_split([summary.shape[1]], dim=1)
        y = product(torch.cat(per_point, dim=-1), of_point, first.convolution)
        x = first.normalized(y + (summary @ of_cloud.T)[:, None])
        for layer in others:
            x = layer(x)
        return x


def converted(module, convolution):
    """The textbook's `module`, with products by 1 x 1 `convolution` or else by torch.mm."""
    if isinstance(module, textbook.Pooled):
        return (PooledMax if module.pooling == "max" else PooledMaxMean)(module, convolution)
    if type(module) is textbook_tasks.ScenePointNet:  # only the maxima of its last layer are used
        module.last = nn.Sequential(PooledMax(module.last, convolution), nn.Unflatten(1, (1, -1)))
    forms = {textbook.Unit: Unit, textbook.EdgeConv: EdgeConv, textbook_tasks.Segmenter: Segmenter}
    return forms.get(type(module), _with_converted_parts)(module, convolution)


def _with_converted_parts(module, convolution):
    for name, part in module.named_children():
        setattr(module, name, converted(part, convolution))
    return module
