"""Starting a network from a model's weights, layer by layer."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pcssl.encoders.base import Encoder
from pcssl.encoders.layers import Norm
from pcssl.errors import PcsslError
from pcssl.model.description import Component, Description
from pcssl.model.network import Network, create_network
from pcssl.model.pretrained import Model

# One layer, as a classification encoder and a segmentation trunk of its family call it.
_SAME_LAYER = (
    ("encoder.blocks.0", "encoder.blocks.0.first"),
    ("encoder.layers.2", "encoder.pooled"),
)
_OTHER_NAME = dict(_SAME_LAYER) | {trunk: plain for plain, trunk in _SAME_LAYER}


@dataclass(frozen=True)
class Transfer:
    """The layers that were filled, those that were not, and the inputs that start at zero."""

    filled: tuple[str, ...]
    new: tuple[str, ...]
    added_inputs: tuple[str, ...]

    def __str__(self) -> str:
        total = len(self.filled) + len(self.new)
        lines = [f"filled {len(self.filled)} of {total} layers: {', '.join(self.filled)}"]
        if self.new:
            lines.append(f"not filled: {', '.join(self.new)}")
        if self.added_inputs:
            lines.append(f"widened the input with zero weights for: {', '.join(self.added_inputs)}")
        return "\n  ".join(lines)


def named_layers(encoder: Encoder, network: Network | None = None) -> dict[str, nn.Module]:
    """Each linear map, with its BatchNorm if it has one, by its name in the model file."""
    modules = network.named_modules() if network else encoder.named_modules(prefix="encoder")
    return {
        name: module
        for name, module in modules
        if hasattr(module, "weight") and not isinstance(module, Norm)
    }


def fill_from(
    start: Model, source: str, wanted: Description, encoder: Encoder, network: Network | None = None
) -> Transfer:
    """Copy each layer of `start`, the model at `source`, that the `wanted` network has too.

    Raises:
        PcsslError: if the encoders do not fit each other, or an input of `start` is lacking.
    """
    given, inputs = start.description, wanted.inputs
    if lacking := [name for name in given.inputs if name not in inputs]:
        raise PcsslError(
            f"The model {source} takes {', '.join(given.inputs)}, but this run gives "
            f"{', '.join(inputs)}, without {', '.join(lacking)}. Leave out --features to follow "
            "the model, or start from another."
        )
    offered = _widened_states(start, inputs)
    if given.task != wanted.task:
        offered = {name: state for name, state in offered.items() if name.startswith("encoder.")}
    # Outputs and categories of the same number may still mean other things.
    if given.class_names != wanted.class_names:
        offered.pop("head.last", None)
    if list(given.categories) != list(wanted.categories):
        offered = {name: state for name, state in offered.items() if name.startswith("encoder.")}

    layers, filled = named_layers(encoder, network), []
    for name, layer in layers.items():
        state = offered.get(name) or offered.get(_OTHER_NAME.get(name, ""))
        if state and state["weight"].shape == layer.state_dict()["weight"].shape:
            load_layer(layer, state)
            filled.append(name)
    new = tuple(name for name in layers if name not in filled)
    is_partial = any(name.startswith("encoder.") for name in new)
    if not filled or (is_partial and given.encoder.name == wanted.encoder.name):
        raise PcsslError(
            f"The model {source} is a {_summary(given.encoder)}, but the settings ask for a "
            f"{_summary(wanted.encoder)}. Leave the encoder and its widths out of the settings "
            "to keep the model's."
        )
    return Transfer(tuple(filled), new, tuple(name for name in inputs if name not in given.inputs))


def load_layer(layer: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Give `layer` the function of `state`, whichever of them has a bias before its BatchNorm."""
    state, own = dict(state), layer.state_dict()
    if "bias" in own:
        state.setdefault("bias", torch.zeros_like(own["bias"]))
    elif "bias" in state and "norm.running_mean" in state:
        state["norm.running_mean"] = state["norm.running_mean"] - state.pop("bias")
    layer.load_state_dict(state)


def _widened_states(start: Model, inputs: Mapping[str, int]) -> dict[str, dict[str, Tensor]]:
    """The layers of `start`, with zero columns for the inputs that it has not seen."""
    given = start.description
    layers = named_layers(start.encoder, start.network)
    states = {name: layer.state_dict() for name, layer in layers.items()}
    known = torch.tensor([name in given.inputs for name, n in inputs.items() for _ in range(n)])
    if known.all():
        return states
    wider = given.encoder.model_copy(update={"in_channels": len(known)})
    encoder, _ = create_network(given.model_copy(update={"encoder": wider, "task": "pretrain"}))
    for name, layer in named_layers(encoder).items():
        narrow, wide = states[name]["weight"], torch.zeros_like(layer.state_dict()["weight"])
        if narrow.shape != wide.shape:
            # An edge layer reads every channel twice: as a difference, and as it is.
            wide[:, known.repeat(wide.shape[1] // len(known))] = narrow
            states[name]["weight"] = wide
    return states


def _summary(encoder: Component) -> str:
    return f"{encoder.name} of widths {encoder.options['widths']}"
