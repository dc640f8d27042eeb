"""Writing and loading model.safetensors."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from pcssl.files import replacing
from pcssl.model.description import METADATA_KEY, damaged, find_model_file, read_description
from pcssl.model.network import create_network
from pcssl.model.placement import choose_device
from pcssl.model.pretrained import Model

_SEEN = "seen"


def save(model: Model, path: Path) -> None:
    """Write the model, so that `path` is never left half written."""
    state = _holder(model.encoder, model.network).state_dict()
    state |= {f"method.{key}": tensor for key, tensor in model.method_state.items()}
    if len(model.seen):
        state[_SEEN] = torch.from_numpy(model.seen)
    tensors = {key: tensor.detach().cpu().contiguous() for key, tensor in state.items()}
    metadata = {METADATA_KEY: model.description.model_dump_json()}
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, metadata))


def load(model: str | Path, device: str = "cpu") -> Model:
    """Load a run folder or a model file, with the encoder in evaluation mode.

    Args:
        model: a run's folder, or a model file.
        device: auto, cpu, cuda or cuda:N.

    Raises:
        PcsslError: if the file is missing, damaged or of another format version.
    """
    path = find_model_file(model)
    description = read_description(path)
    try:
        tensors = safetensors.torch.load_file(path)
        seen = tensors.pop(_SEEN, torch.empty(0, dtype=torch.int64)).numpy()
        encoder, network = create_network(description)
        holder = _holder(encoder, network)
        holder.load_state_dict({k: t for k, t in tensors.items() if not k.startswith("method.")})
    except (SafetensorError, RuntimeError, KeyError) as error:
        raise damaged(path, "its weights do not match its description") from error
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise damaged(path, "some weights are NaN or infinite")
    holder.to(choose_device(device)).eval()
    return Model(encoder, description, _part(tensors, "method"), network, seen)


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
