"""A state dict with the names and shapes of the field's DGCNN and PointNet code."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from io import BytesIO
from pathlib import Path

import torch
from torch import Tensor

from pcssl.errors import PcsslError
from pcssl.model.checkpoint import read_checkpoint
from pcssl.model.description import METADATA_KEY
from pcssl.model.export.base import Exportable, ExportFormat, Inputs
from pcssl.model.foreign import fill, own_layout
from pcssl.model.network import create_network
from pcssl.model.pretrained import Model
from pcssl.model.transfer import named_layers


class FieldFile(ExportFormat):
    def __init__(self, model: Exportable) -> None:
        super().__init__(model)
        about = model.description
        self._layers = named_layers(model.encoder, model.network)
        self._names = own_layout(about).names
        if _of_encoder(self._names) != _of_encoder(self._layers):
            raise PcsslError(
                f"This {about.encoder.name} has {len(about.encoder.options['widths'])} widths, so "
                "no code of the field has its layers. Export it to .onnx or .pt2."
            )
        if about.probe or self._names.keys() != self._layers.keys():
            raise PcsslError(
                "No code of the field has this model's head. Export it to .onnx or .pt2, or pass "
                "--encoder-only."
            )

    def content(self, metadata: str) -> bytes:
        state: OrderedDict[str, Tensor] = OrderedDict()
        for name, (linear, norms) in self._names.items():
            for key, tensor in self._layers[name].state_dict().items():
                if key.startswith("norm."):
                    state |= {norm + key.removeprefix("norm"): tensor for norm in norms}
                else:
                    axes = _kernel_axes(name, linear) if key == "weight" else ()
                    state[f"{linear}.{key}"] = tensor.reshape(*tensor.shape, *axes)
        # Where torch keeps the versions of modules: a key of its own would fail a strict load.
        state._metadata = {METADATA_KEY: metadata}  # type: ignore[attr-defined]
        file = BytesIO()
        torch.save(state, file)
        return file.getvalue()

    def open(self, path: Path) -> Callable[[Inputs], Tensor]:
        about = self.model.description
        encoder, network = create_network(about)
        fill(read_checkpoint(path), own_layout(about), encoder, network)
        module = Exportable(Model(encoder, about, network=network))
        return lambda inputs: module(**inputs)


def _of_encoder(layers: Iterable[str]) -> set[str]:
    return {name for name in layers if name.startswith("encoder.")}


def _kernel_axes(ours: str, theirs: str) -> tuple[int, ...]:
    """A layer on edges is a Conv2d, one on points a Conv1d, and one on clouds a Linear."""
    if "conv" not in theirs:
        return ()
    return (1, 1) if ".block" in ours else (1,)
