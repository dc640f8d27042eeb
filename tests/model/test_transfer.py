import pytest
import torch

from pcssl import encoders
from pcssl.data.preprocessing import Preprocessing
from pcssl.encoders.options import resolve_options
from pcssl.errors import PcsslError
from pcssl.model.description import Blocks, Component, Description, Origin
from pcssl.model.network import create_network
from pcssl.model.prediction import point_logits
from pcssl.model.pretrained import Model
from pcssl.model.transfer import fill_from, named_layers
from tests.fixtures.runs import narrow
from tests.ops.cases import normal, relative_error


def model(name, seed=0, features=(), options=None, **fields):
    about = Description(
        **{"class_names": ("a", "b")} | fields,
        encoder=Component(name=name),
        preprocessing=Preprocessing(features=features),
        origin=Origin(seed=seed, versions={}),
    )
    given = narrow(name) if options is None else options
    resolved = resolve_options(name, given | {"in_channels": sum(about.inputs.values())})
    about = about.model_copy(update={"encoder": Component(name=name, **resolved.model_dump())})
    encoder, network = create_network(about)
    return Model(encoder, about, network=network)


def fill(start, target):
    return fill_from(start, "start", target.description, target.encoder, target.network)


@pytest.mark.parametrize("name", encoders.ENCODERS.names)
def test_widening_keeps_the_function_and_the_new_channels_can_learn(name):
    start = model(name, features=("color",))
    start.encoder(normal(4, 20, 6))  # Moves the running statistics.
    wide = model(name, 1, ("normals", "color"), blocks=Blocks(room_position=True))
    transfer = fill(start, wide)
    assert (transfer.new, transfer.added_inputs) == ((), ("normals", "room_position"))
    x = normal(4, 20, 12, seed=2)
    for training in (False, True):
        expected = start.encoder.train(training)(x[..., [0, 1, 2, 6, 7, 8]])
        found = wide.encoder.train(training)(x)
        assert relative_error(found, expected.double()) < 1e-3
    found.square().sum().backward()
    layers = named_layers(wide.encoder).items()
    first = next(layer for key, layer in layers if "tnet" not in key)
    assert first.weight.grad.abs().amax(0).all()


@pytest.mark.parametrize(
    ("source", "target", "filled"),
    [
        ("dgcnn", "dgcnn-semseg", ["blocks.0.first"]),
        ("pointnet", "pointnet-partseg", ["layers.0"]),
        ("pointnet-tnet", "pointnet-semseg", ["layers.0", "layers.1", "pooled"]),
    ],
)
def test_a_classification_encoder_fills_the_layers_that_a_trunk_shares(source, target, filled):
    start, trunk = model(source, options={}), model(target, 1, options={}, task="semseg")
    transfer = fill(start, trunk)
    assert [name for name in transfer.filled if "tnet" not in name] == [
        f"encoder.{n}" for n in filled
    ]
    assert sorted(transfer.filled + transfer.new) == sorted(
        named_layers(trunk.encoder, trunk.network)
    )
    theirs = [layer.weight for layer in named_layers(start.encoder).values()]
    for name, layer in named_layers(trunk.encoder, trunk.network).items():
        assert any(layer.weight.equal(weight) for weight in theirs) == (name in transfer.filled)


def test_the_last_layer_is_kept_only_for_the_same_classes():
    start = model("dgcnn", task="classify")
    assert fill(start, model("dgcnn", task="classify")).new == ()
    renamed = model("dgcnn", task="classify", class_names=("b", "a"))
    assert fill(start, renamed).new == ("head.last",)


def test_an_input_of_the_model_cannot_be_dropped():
    with pytest.raises(PcsslError, match="takes xyz, normals, but this run gives xyz, color"):
        fill(model("dgcnn", features=("normals",)), model("dgcnn", features=("color",)))


@pytest.mark.parametrize("points", [7, 10, 20, 50])
def test_every_point_gets_its_own_logits_whatever_the_passes(points):
    network = model("dgcnn-partseg", task="partseg", categories={"p": (0,), "q": (1,)}).network
    sizes, forward = [], network.forward

    def echo(clouds, category):
        sizes.append(clouds.shape[1])
        return forward(clouds, category)._replace(logits=clouds + category[:, None, None])

    network.forward, clouds, categories = echo, normal(3, 20, 3), torch.tensor([1, 0, 1])
    found = list(point_logits(network, clouds.numpy(), categories.numpy(), points))
    assert torch.stack(list(map(torch.from_numpy, found))).equal(clouds + categories[:, None, None])
    assert set(sizes) == {min(points, 20)}
