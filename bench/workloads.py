"""What is timed. Each function sets up one contender and returns its Work.

A side is "pcssl" or a peer, then any of "-conv" or "-mm" for the algebra's product, "-compiled" and
"-bfloat16". All sides get the same input and the same initial weights.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

import pcssl
from bench import algebra, algebra_parts, libraries, textbook, textbook_tasks
from bench.inputs import features, surfaces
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


def _ours(side):
    return side.startswith("pcssl")


def _in_form_of(side, module):
    """Peers start from the textbook's module, so that their weights are its weights."""
    if side.startswith("algebra"):
        module = algebra.converted(module, convolution="-conv" in side)
    if side.startswith("pyg"):
        module = libraries.geometric(module)
    return _compiled_if_asked(side, module)


def _compiled_if_asked(side, function):
    return torch.compile(function, dynamic=False) if "compiled" in side else function


def _mean_size(out):
    return torch.as_tensor(out).abs().mean()


def _training(side, module, *given, input_gradient=False):
    """Forward and backward, with a dense gradient arriving at the output."""
    module, arriving = _in_form_of(side, module), []
    leaves = [*module.parameters(), *([given[0].requires_grad_()] if input_gradient else [])]

    def run():
        with torch.autocast(given[0].device.type, torch.bfloat16, enabled="bfloat16" in side):
            out = module(*given)
        if not arriving:
            arriving.append(torch.randn_like(out))
        torch.autograd.grad(out, leaves, arriving)
        return out.detach()

    return Work(run, _mean_size)


def step(side, encoder, clouds, points, repeated=0.0, **options):
    x = torch.tensor(surfaces(clouds, points, repeated))
    make = partial(encoders.create, encoder) if _ours(side) else textbook.ENCODERS[encoder]
    return _training(side, make(**options), x)


def teacher_pass(side, encoder, clouds, points):
    """The forward pass that BYOL's slow copy adds to a step."""
    x, network = torch.tensor(surfaces(clouds, points)), encoders.create(encoder)
    return Work(torch.no_grad()(lambda: network(x)))


def _features(*size):
    return torch.tensor(features(*size))


class _Logits(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network, self.draw = network, ops.Draw(0, torch.tensor(0))

    def forward(self, *given):
        return self.network(*given, draw=self.draw).logits


def segmentation_step(side, encoder, clouds, points):
    parts = encoder.endswith("partseg")
    options, classes = ({}, 50) if parts else ({"in_channels": 9}, 13)
    options |= {"position_channel": 6} if encoder == "dgcnn-semseg" else {}
    # A block of S3DIS has xyz, colours, and xyz in the room.
    x = _features(clouds, points, 3 if parts else 6)
    x = x if parts else torch.cat([x, x[..., :3] / 4], dim=2)
    if _ours(side):
        trunk = encoders.create(encoder, **options)
        network = _Logits(
            tasks.Segmenter(trunk, classes, tasks.SEGMENTER_HEADS[encoder], 16 * parts)
        )
    else:
        network = textbook_tasks.Segmenter(encoder, classes, **options)
        for tnet in (each for each in network.modules() if isinstance(each, textbook.TNet)):
            for parameter in tnet[-1].parameters():
                torch.nn.init.zeros_(parameter)  # the identity, as pcssl's trunks start
    return _training(side, network, x, torch.arange(clouds) % 16 if parts else None)


def knn(side, clouds, points, channels, k=20, repeated=0.0):
    x = _features(clouds, points, channels, repeated)
    search = {"pcssl": ops.knn, "textbook": textbook.knn}.get(side.removesuffix("-compiled"))
    search = _compiled_if_asked(side, search or getattr(libraries, f"{side}_knn"))

    def mean_distance(neighbors):
        return (x[0, neighbors[0]] - x[0, :, None]).norm(dim=-1).mean()

    def recall(neighbors):
        exact = torch.cdist(*[x[0].double()] * 2, compute_mode="donot_use_mm_for_euclid_dist")
        bound = exact.kthvalue(k, keepdim=True).values
        return (exact.gather(1, neighbors[0].long()) <= bound).double().mean()

    return Work(lambda: search(x, k), mean_distance, recall)


def edge_conv(side, clouds, points, inputs, outputs, k=20):
    x = _features(clouds, points, inputs)
    layer = (layers if _ours(side) else textbook).EdgeConv(inputs, outputs)
    return _training(side, layer, x, ops.knn(x[..., :3], k), input_gradient=True)


def edge_block(side, clouds, points, inputs, outputs, k=40):
    x = _features(clouds, points, inputs)
    layer = (layers.EdgeBlock if _ours(side) else textbook.EdgeConv)(inputs, 64, outputs)
    return _training(side, layer, x, ops.knn(x[..., :3], k), input_gradient=True)


def linear_norm(side, clouds, points, inputs, outputs):
    x = _features(clouds, points, inputs)
    layer = (layers.LinearNorm if _ours(side) else textbook.Unit)(inputs, outputs)
    return _training(side, layer, x, input_gradient=True)


def pooled_linear(side, clouds, points, inputs, outputs, pooling):
    x = _features(clouds, points, inputs)
    make = layers.PooledLinear if _ours(side) else textbook.Pooled
    return _training(side, make(inputs, outputs, 0.2, pooling=pooling), x, input_gradient=True)


def mixed_moments(side, samples, width):
    z = torch.randn(samples, width, requires_grad=True)
    forms = {"pcssl": ops.mixed_moments, "textbook": textbook.dense_moments}
    moments = _compiled_if_asked(side, forms.get(side, textbook.pair_moments))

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
    weight = b.T.contiguous()
    forms = {
        "pcssl": lambda: cpu_backend().matmul(a, b, out),
        "torch.mm": lambda: torch.mm(a, b, out=out),
        "convolution": lambda: algebra_parts.product(a, weight, convolution=True),
        "numpy": lambda: np.matmul(a.numpy(), b.numpy(), out=out.numpy()),
    }
    return Work(forms[side], _mean_size)


def embedding(side, encoder, clouds, points, model):
    """From arrays. The textbook gets them prepared, one at a time: batches are no faster."""
    xyz, loaded = surfaces(clouds, points), pcssl.load(model, "cpu")
    if side == "pcssl-sklearn":
        transformer = pcssl.PointCloudEmbedder(model, points=points, device="cpu").fit(xyz)
        return Work(lambda: transformer.transform(xyz), _mean_size)
    if _ours(side):
        return Work(lambda: loaded.embed(xyz, points), _mean_size)
    network = textbook.ENCODERS[encoder]().eval()
    states = (each.state_dict().values() for each in (network, loaded.encoder))
    for theirs, ours in zip(*states, strict=True):
        theirs.copy_(ours.view_as(theirs))
    network, batches = _compiled_if_asked(side, network), torch.tensor(xyz).split(1)
    return Work(torch.inference_mode()(lambda: torch.cat([*map(network, batches)])), _mean_size)
