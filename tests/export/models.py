"""Small models whose layers all do something, and clouds to try them on."""

import numpy as np
import torch

from pcssl.data.preprocessing import Preprocessing
from pcssl.encoders.options import resolve_options
from pcssl.model.description import Blocks, Component, Description, Origin
from pcssl.model.network import create_network
from pcssl.model.pretrained import Model
from tests.fixtures.runs import narrow

CLASSES = ("a", "<b>", "ç", "d", "e")


@torch.no_grad()
def random_model(encoder, task="pretrain", **options):
    """BatchNorms differ, some gammas are negative, and no T-Net is the identity."""
    is_scan = task == "semseg"
    options = narrow(encoder) | ({"in_channels": 9} if is_scan else {}) | options
    if is_scan and encoder == "dgcnn-semseg":
        options["position_channel"] = 6
    about = Description(
        task=task,
        encoder=Component(name=encoder, **resolve_options(encoder, options).model_dump()),
        preprocessing=Preprocessing(points=64, features=("color",) * is_scan),
        blocks=Blocks(room_position=True) if is_scan else None,
        class_names=CLASSES,
        categories={"x": (0, 1), "y": (2,), "z": (3, 4)} if task == "partseg" else {},
        origin=Origin(data="secret-parts", versions={}),
    )
    encoder, network = create_network(about)
    generator = torch.Generator().manual_seed(0)
    for name, tensor in (network or encoder).eval().state_dict().items():
        noise = torch.randn(tensor.shape, generator=generator)
        if name.endswith("norm.weight"):
            tensor.copy_(1.5 + noise)
        elif name.endswith("running_var"):
            tensor.copy_((0.3 * noise).exp())
        elif tensor.is_floating_point():
            tensor.add_(noise * (0.1 if tensor.ndim == 1 else 0.003))
    return Model(encoder, about, network=network)


def awkward_inputs(model):
    """By name, inputs of sizes that export neither traces nor checks."""
    generator, channels = np.random.default_rng(0), model.encoder.in_channels

    def clouds(count, points):
        return generator.uniform(-0.6, 0.6, (count, points, channels)).astype(np.float32)

    lattice = clouds(2, 125)
    lattice[..., :3] = lattice[..., -3:] = np.indices((5, 5, 5)).reshape(3, -1).T / 4 - 0.5
    cases = {
        "one cloud of the fewest points": clouds(1, model.encoder.min_points),
        "a batch": clouds(5, 301),
        "repeated points": clouds(2, 50)[:, np.arange(170) % 50],
        "one point repeated": clouds(1, 1).repeat(60, axis=1),
        "far from the origin": clouds(2, 90) + np.float32(100),
        "equal distances": lattice,
    }
    categories = len(model.description.categories)
    return {
        name: {"clouds": x} | ({"category": np.arange(len(x)) % categories} if categories else {})
        for name, x in cases.items()
    }


@torch.no_grad()
def output_of(model, inputs):
    tensors = map(torch.from_numpy, inputs.values())
    return (model.network(*tensors).logits if model.network else model.encoder(*tensors)).numpy()


def cosines(a, b):
    a, b = (x.reshape(len(x), -1).astype(np.float64) for x in (a, b))
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
