"""What the field's code calls each of pcssl's layers."""

from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

from pcssl.model.description import TaskName


class FieldLayer(NamedTuple):
    """The module names of a linear map and of its BatchNorm, which DGCNN stores under two."""

    linear: str
    norms: tuple[str, ...] = ()


Names = dict[str, FieldLayer]


def _units(layers: Iterable[str], first: int = 1, prefix: str = "") -> Names:
    return {
        layer: FieldLayer(f"{prefix}conv{n}.0", (f"{prefix}conv{n}.1", f"{prefix}bn{n}"))
        for layer, n in zip(layers, count(first))
    }


def _plain(layers: Iterable[str], linear: str, norm: str, first_norm: int = 1) -> Names:
    return {
        layer: FieldLayer(f"{linear}{n + 1}", (f"{norm}{n + first_norm}",))
        for n, layer in enumerate(layers)
    }


def _numbered(stem: str, size: int) -> list[str]:
    return [f"{stem}.{number}" for number in range(size)]


def _tnet(ours: str, theirs: str) -> Names:
    return (
        _plain(_numbered(f"{ours}.layers", 3), f"{theirs}.conv", f"{theirs}.bn")
        | _plain(_numbered(f"{ours}.dense", 2), f"{theirs}.fc", f"{theirs}.bn", 4)
        | {f"{ours}.matrix": FieldLayer(f"{theirs}.fc3")}
    )


def _transform_net(has_bn5: bool) -> Names:
    """In most code bn3 is assigned twice, and ends up as the first dense layer's. Not in OcCo's."""
    net = "transform_net."
    names = _units([f"{net}block.first", f"{net}block.second", f"{net}pooled"], prefix=net)
    if not has_bn5:
        names[f"{net}pooled"] = FieldLayer(f"{net}conv3.0", (f"{net}conv3.1",))
    dense = _plain(_numbered(f"{net}dense", 2), f"{net}linear", f"{net}bn", 3 + has_bn5)
    return names | dense | {f"{net}matrix": FieldLayer(f"{net}transform")}


def encoder_names(encoder: str, transform_has_bn5: bool = False) -> Names:
    """By the layer's name within the encoder."""
    if encoder == "dgcnn":
        return _units([*_numbered("blocks", 4), "pooled"])
    if encoder.startswith("dgcnn"):
        blocks = [f"blocks.{n}.{layer}" for n in range(2) for layer in ("first", "second")]
        trunk = _units([*blocks, "blocks.2", "pooled"])
        return trunk | (_transform_net(transform_has_bn5) if encoder == "dgcnn-partseg" else {})
    if encoder == "pointnet":
        return _plain(_numbered("layers", 5), "conv", "bn")
    if encoder == "pointnet-tnet":
        return _plain(_numbered("layers", 3), "conv", "bn") | _tnet("tnet", "stn")
    layers = [*_numbered("layers", 4 if encoder == "pointnet-partseg" else 2), "pooled"]
    return _plain(layers, "conv", "bn") | _tnet("tnet", "stn") | _tnet("feature_tnet", "fstn")


def within_network(encoder: Names, prefix: str) -> Names:
    """An encoder's names as those of a whole network, in which the field's start with `prefix`."""
    return {
        f"encoder.{ours}": FieldLayer(prefix + linear, tuple(prefix + norm for norm in norms))
        for ours, (linear, norms) in encoder.items()
    }


def _head(hidden: Names, last: str) -> Names:
    return hidden | {"head.last": FieldLayer(last)}


_TWO, _THREE = _numbered("head.hidden", 2), _numbered("head.hidden", 3)
_DENSE = _head(_plain(_TWO, "fc", "bn"), "fc3")

# By encoder and task, then by the layer's name within the network.
HEAD_NAMES: dict[tuple[str, TaskName], Names] = {
    ("dgcnn", "classify"): _head(_plain(_TWO, "linear", "bn", 6), "linear3"),
    ("dgcnn-partseg", "partseg"): _head(_units(["category", *_THREE], 7), "conv11"),
    ("dgcnn-semseg", "semseg"): _head(_units(_TWO, 7), "conv9"),
    ("pointnet", "classify"): _head(_plain(_TWO[:1], "linear", "bn", 6), "linear2"),
    ("pointnet-tnet", "classify"): _DENSE,
    ("pointnet-semseg", "classify"): _DENSE,
    ("pointnet-partseg", "partseg"): _head(_plain(_THREE, "convs", "bns"), "convs4"),
    ("pointnet-semseg", "semseg"): _head(_plain(_THREE, "conv", "bn"), "conv4"),
}
