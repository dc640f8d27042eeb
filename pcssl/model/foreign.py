"""Recognising the network in a checkpoint by its keys and shapes, and filling pcssl's with it."""

import re
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pcssl.encoders.base import Encoder
from pcssl.encoders.options import resolve_options
from pcssl.errors import PcsslError
from pcssl.model.checkpoint import Checkpoint
from pcssl.model.description import Component, Description, TaskName
from pcssl.model.field_names import HEAD_NAMES, FieldLayer, Names, encoder_names, within_network
from pcssl.model.network import Network
from pcssl.model.transfer import load_layer, named_layers

# A weight with such a name is part of the network's function, so it cannot be left out.
_NETWORK_WEIGHT = re.compile(r"(feat\.)?((conv|convs|linear|fc)\d+|f?stn|transform_net)\.")
_FIELD_CHANNELS = 9


class Layout(NamedTuple):
    """`task` is "pretrain" for an encoder without a head, which has no classes."""

    encoder: Component
    task: TaskName
    classes: int
    names: Names


def own_layout(about: Description) -> Layout:
    """Of a state dict that pcssl exports."""
    name, has_head = about.encoder.name, about.task != "pretrain"
    # The convN of these heads would collide with their encoders'.
    prefix = "feat." if has_head and name.startswith("pointnet-") else ""
    names = within_network(encoder_names(name), prefix) | HEAD_NAMES.get((name, about.task), {})
    return Layout(about.encoder, about.task, len(about.class_names), names)


def recognize(checkpoint: Checkpoint, k: int | None, pooling: str | None) -> Layout:
    """k and the pooling are in no file, though a head's width shows the pooling."""
    name, tensors, prefix = _encoder_name(checkpoint), checkpoint.tensors, checkpoint.encoder_prefix
    names = within_network(encoder_names(name, "transform_net.bn5.bias" in tensors), prefix)
    main = [layer for layer in names.values() if layer.linear.startswith(f"{prefix}conv")]
    shapes = [_weight(checkpoint, layer).shape for layer in main]
    channels = shapes[0][1] // (2 if name.startswith("dgcnn") else 1)
    options: dict[str, Any] = {"in_channels": channels, "widths": [shape[0] for shape in shapes]}
    if name == "dgcnn-semseg" and channels == _FIELD_CHANNELS:
        options["position_channel"] = 6
    elif channels not in ((3,) if name.startswith("dgcnn") else (3, 6, _FIELD_CHANNELS)):
        raise checkpoint.unknown(f"a {name} of {channels} input channels, whose meaning it lacks")

    task: TaskName = "pretrain"
    classes = 0
    for (encoder, its_task), head in HEAD_NAMES.items():
        # Without the prefix, a PointNet's convN are its encoder's.
        is_apart = head["head.last"].linear not in [layer.linear for layer in names.values()]
        if encoder == name and is_apart and f"{head['head.last'].linear}.weight" in tensors:
            task, classes, names = (
                its_task,
                len(_weight(checkpoint, head["head.last"])),
                names | head,
            )
    if name == "dgcnn":
        options["pooling"] = _pooling(checkpoint, names, shapes[-1][0], pooling)
    elif pooling not in (None, "max"):
        raise PcsslError(f"{checkpoint.path} is a {name}, which pools by max. Leave out --pooling.")
    if k is not None and not name.startswith("dgcnn"):
        raise PcsslError(f"{checkpoint.path} is a {name}, which has no neighbours. Leave out --k.")
    if k is not None or (name == "dgcnn-partseg" and checkpoint.is_occo):
        options["k"] = 20 if k is None else k
    checked = resolve_options(name, options).model_dump(mode="json")
    return Layout(Component(name=name, **checked), task, classes, names)


def _encoder_name(checkpoint: Checkpoint) -> str:
    def has(module: str) -> bool:
        return f"{checkpoint.encoder_prefix}{module}.weight" in checkpoint.tensors

    if has("conv1.0"):
        trunk = "dgcnn-partseg" if has("transform_net.transform") else "dgcnn-semseg"
        return trunk if has("conv6.0") else "dgcnn"
    if has("fstn.conv1"):
        return "pointnet-partseg" if has("conv5") else "pointnet-semseg"
    if has("conv1"):
        return "pointnet-tnet" if has("stn.conv1") else "pointnet"
    raise checkpoint.unknown(
        "it has neither a DGCNN's conv1.0.weight nor a PointNet's conv1.weight"
    )


def _pooling(checkpoint: Checkpoint, names: Names, width: int, stated: str | None) -> str:
    if "head.hidden.0" not in names:
        return stated or ("max" if checkpoint.is_occo else "max-mean")
    features = _weight(checkpoint, names["head.hidden.0"]).shape[1]
    found = "max" if features == width else "max-mean"
    if stated not in (None, found):
        raise PcsslError(
            f"The head in {checkpoint.path} takes {features} features, which is {found} pooling of "
            f"{width}, not {stated}. Leave out --pooling."
        )
    return found


def _weight(checkpoint: Checkpoint, layer: FieldLayer) -> Tensor:
    """As a matrix, without a convolution's axes of 1."""
    weight = checkpoint.tensors.get(f"{layer.linear}.weight")
    if weight is None or weight.ndim < 2:
        raise checkpoint.unknown(f"it lacks the matrix {layer.linear}.weight")
    return weight.flatten(1)


def fill(
    checkpoint: Checkpoint, layout: Layout, encoder: Encoder, network: Network | None
) -> list[str]:
    """Fill every layer, and return the file's modules that are no part of the network."""
    for name, layer in named_layers(encoder, network).items():
        load_layer(layer, _state(checkpoint, layout.names[name], layer))
    used = {module for linear, norms in layout.names.values() for module in (linear, *norms)}
    left = [key for key in checkpoint.tensors if key.rpartition(".")[0] not in used]
    for key in filter(_NETWORK_WEIGHT.match, left):
        raise checkpoint.unknown(f"it has {key}, which pcssl's {layout.encoder.name} lacks")
    return list(dict.fromkeys(key.partition(".")[0] for key in left))


def _state(checkpoint: Checkpoint, theirs: FieldLayer, layer: nn.Module) -> dict[str, Tensor]:
    tensors, own = checkpoint.tensors, layer.state_dict()
    norm = next((n for n in theirs.norms if f"{n}.weight" in tensors), "".join(theirs.norms[:1]))
    keys = {key: f"{norm}{key[4:]}" if "." in key else f"{theirs.linear}.{key}" for key in own}
    if f"{theirs.linear}.bias" in tensors and "bias" not in own:
        if not theirs.norms:
            raise checkpoint.unknown(f"it has {theirs.linear}.bias, where no bias is expected")
        keys["bias"], own["bias"] = f"{theirs.linear}.bias", own["norm.bias"]
    state = {}
    for ours, key in keys.items():
        # Files from before torch 0.4.1 have no counter, and nothing reads it.
        found = tensors.get(key, own[ours] if ours.endswith("tracked") else None)
        if found is None:
            raise checkpoint.unknown(f"it lacks {key}")
        found = _weight(checkpoint, theirs) if ours == "weight" else found
        if found.shape != own[ours].shape:
            expected = tuple(own[ours].shape)
            raise checkpoint.unknown(f"{key} is {tuple(found.shape)}, where {expected} is expected")
        if not torch.isfinite(found).all():
            raise PcsslError(f"{key} in {checkpoint.path} is NaN or infinite. Use an earlier file.")
        state[ours] = found
    return state
