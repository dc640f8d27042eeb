"""What is timed. Each function sets up one contender and returns its Work.

A side is "pcssl" or names a peer. All sides get the same input and the same initial weights.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch

from bench import textbook, textbook_tasks
from pcssl import encoders, ops
from pcssl.augment.views import ViewMaker
from pcssl.diagnosis.probes import EVERY_OPERATION
from pcssl.encoders import layers, tasks
from pcssl.ops.cpu import cpu_backend


class Work(NamedTuple):
    run: Callable[[], torch.Tensor]
    # A number from run's result, on which all sides must agree.
    digest: Callable[[torch.Tensor], torch.Tensor] = torch.sum
    # For kNN, the share of the neighbours found that are among the k nearest in float64.
    recall: Callable[[torch.Tensor], torch.Tensor] | None = None


def _training(side, module, *inputs, input_gradient=False):
    """Forward and backward, with a dense gradient arriving at the output."""
    leaves = [*module.parameters(), *([inputs[0].requires_grad_()] if input_gradient else [])]
    arriving = []
    module = torch.compile(module, dynamic=False) if "compiled" in side else module

    def run():
        with torch.autocast(inputs[0].device.type, torch.bfloat16, enabled="bfloat16" in side):
            out = module(*inputs)
        if not arriving:
            arriving.append(torch.randn_like(out))
        torch.autograd.grad(out, leaves, arriving)
        return out.detach()

    return Work(run, lambda out: out.abs().mean())


def _ours(side):
    return side.startswith("pcssl")


def step(side, encoder, clouds, points):
    x = torch.randn(clouds, points, 3)
    return _training(
        side, encoders.create(encoder) if _ours(side) else textbook.ENCODERS[encoder](), x
    )


class _Logits(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network, self.draw = network, ops.Draw(0, torch.tensor(0))

    def forward(self, *inputs):
        return self.network(*inputs, draw=self.draw).logits


def segmentation_step(side, encoder, clouds, points):
    parts = encoder.endswith("partseg")
    options, classes = ({}, 50) if parts else ({"in_channels": 9, "position_channel": 6}, 13)
    x = torch.randn(clouds, points, options.get("in_channels", 3))
    if _ours(side):
        trunk = encoders.create(encoder, **options)
        network = _Logits(
            tasks.Segmenter(trunk, classes, tasks.SEGMENTER_HEADS[encoder], 16 * parts)
        )
    else:
        network = textbook_tasks.Segmenter(encoder, classes, **options)
    return _training(side, network, x, torch.arange(clouds) % 16 if parts else None)


def _flashlib_knn(x, k):
    from flashlib import flash_knn

    return flash_knn(x, x, k, return_distances=False)


def knn(side, clouds, points, channels, k=20, repeated=0.0):
    x = torch.randn(clouds, points, channels)
    x = torch.where(torch.rand(clouds, points, 1) < repeated, x[:, :1], x)
    search = ops.knn if _ours(side) else _flashlib_knn if side == "flashlib" else textbook.knn

    def mean_distance(neighbors):
        return (x[0, neighbors[0]] - x[0, :, None]).norm(dim=-1).mean()

    def recall(neighbors):
        exact = torch.cdist(*[x[0].double()] * 2, compute_mode="donot_use_mm_for_euclid_dist")
        bound = exact.kthvalue(k, keepdim=True).values
        return (exact.gather(1, neighbors[0].long()) <= bound).double().mean()

    return Work(lambda: search(x, k), mean_distance, recall)


def edge_conv(side, clouds, points, inputs, outputs, k=20):
    x = torch.randn(clouds, points, inputs)
    layer = (layers if _ours(side) else textbook).EdgeConv(inputs, outputs)
    return _training(side, layer, x, ops.knn(x[..., :3], k), input_gradient=True)


def edge_block(side, clouds, points, inputs, outputs, k=40):
    x = torch.randn(clouds, points, inputs)
    layer = (layers.EdgeBlock if _ours(side) else textbook.EdgeConv)(inputs, 64, outputs)
    return _training(side, layer, x, ops.knn(x[..., :3], k), input_gradient=True)


def linear_norm(side, clouds, points, inputs, outputs):
    x = torch.randn(clouds, points, inputs)
    layer = (layers.LinearNorm if _ours(side) else textbook.Unit)(inputs, outputs)
    return _training(side, layer, x, input_gradient=True)


def pooled_linear(side, clouds, points, inputs, outputs, pooling):
    x = torch.randn(clouds, points, inputs)
    make = layers.PooledLinear if _ours(side) else textbook.Pooled
    return _training(side, make(inputs, outputs, 0.2, pooling=pooling), x, input_gradient=True)


def mixed_moments(side, samples, features):
    z = torch.randn(samples, features, requires_grad=True)
    forms = {"pcssl": ops.mixed_moments, "textbook": textbook.dense_moments}
    moments = forms.get(side, textbook.pair_moments)

    def run():
        loss = moments(z).sum()
        torch.autograd.grad(loss, z)
        return loss.detach()

    return Work(run)


def views(side, clouds, points, stored=1024):
    """`clouds` views in all, with every operation on. The peer is the batched reference."""
    xyz, batch = torch.rand(1000, stored, 3), torch.randperm(1000)[: clouds // 2]
    maker, zero = (
        ViewMaker(EVERY_OPERATION, EVERY_OPERATION, points, 0, xyz.device),
        torch.tensor(0),
    )

    def run():
        return maker(xyz, batch, zero, zero).xyz

    return Work(run if _ours(side) else ops.use_backend("reference")(run), torch.std)


def product(side, rows, depth, columns):
    a, b, out = torch.randn(rows, depth), torch.randn(depth, columns), torch.zeros(rows, columns)
    if _ours(side):
        return Work(lambda: cpu_backend().matmul(a, b, out), torch.std)
    return Work(lambda: torch.mm(a, b, out=out), torch.std)
