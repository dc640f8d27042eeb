"""Writing and loading model.safetensors."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from pcssl.files import prepare_output, replacing
from pcssl.model.description import (
    METADATA_KEY,
    Description,
    damaged,
    find_model_file,
    is_bundled,
    parse_description,
    read_description,
)
from pcssl.model.network import create_network
from pcssl.model.placement import choose_device
from pcssl.model.pretrained import Model

logger = logging.getLogger(__name__)

_SEEN = "seen"


class Snapshot(NamedTuple):
    """What a model file holds, as plain text and bytes that can go into a pickle."""

    description: str
    content: bytes

    @classmethod
    def of(cls, model: Model) -> Self:
        state = _holder(model.encoder, model.network).state_dict()
        state |= {f"method.{key}": tensor for key, tensor in model.method_state.items()}
        if len(model.seen):
            state[_SEEN] = torch.from_numpy(model.seen)
        tensors = {key: tensor.detach().cpu().contiguous() for key, tensor in state.items()}
        description = model.description.model_dump_json()
        return cls(description, safetensors.torch.save(tensors, {METADATA_KEY: description}))

    def restore(self, device: str) -> Model:
        description = parse_description(self.description, "The pickled model")
        return _placed(_assembled(description, safetensors.torch.load(self.content)), device)


def save(model: Model, path: Path) -> None:
    """Write the model, so that `path` is never left half written."""
    with replacing(path) as scratch:
        scratch.write_bytes(Snapshot.of(model).content)


def save_model(model: Model, path: str | Path, *, force: bool = False) -> None:
    """Write a model file, as after training `model.encoder` further. Only `force` replaces one."""
    save(model, prepare_output(path, force, "save_model"))


def load(model: str | Path, device: str = "cpu") -> Model:
    """Load a run folder or a model file, with the encoder in evaluation mode.

    Args:
        model: a run's folder, a model file, or the name of a bundled model.
        device: auto, cpu, cuda or cuda:N.

    Raises:
        PcsslError: if the file is missing, damaged or of another format version.
    """
    path = find_model_file(model)
    if is_bundled(model):
        logger.info(
            f"{model} takes y as up unless --up names another axis. Its data is for academic "
            f"research only: see {path.with_suffix('.md')}."
        )
    description = read_description(path)
    try:
        tensors = safetensors.torch.load(path.read_bytes())
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise damaged(path, "some weights are NaN or infinite")
        loaded = _assembled(description, tensors)
    except (SafetensorError, RuntimeError, KeyError) as error:
        raise damaged(path, "its weights do not match its description") from error
    return _placed(loaded, device)


def _assembled(description: Description, tensors: dict[str, Tensor]) -> Model:
    seen = tensors.pop(_SEEN, torch.empty(0, dtype=torch.int64)).numpy()
    encoder, network = create_network(description)
    own = {key: tensor for key, tensor in tensors.items() if not key.startswith("method.")}
    _holder(encoder, network).load_state_dict(own)
    return Model(encoder, description, _part(tensors, "method"), network, seen)


def _placed(model: Model, device: str) -> Model:
    _holder(model.encoder, model.network).to(choose_device(device)).eval()
    return model


def _holder(encoder: nn.Module, network: nn.Module | None) -> nn.Module:
    """The module whose state has the file's names."""
    return network or nn.ModuleDict({"encoder": encoder})


def _part(tensors: Mapping[str, Tensor], part: str) -> dict[str, Tensor]:
    prefix = f"{part}."
    return {
        key.removeprefix(prefix): tensor
        for key, tensor in tensors.items()
        if key.startswith(prefix)
    }
