"""Writing and loading model.safetensors."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from pcssl import encoders
from pcssl.files import replacing
from pcssl.model.description import METADATA_KEY, damaged, find_model_file, read_description
from pcssl.model.placement import choose_device, seeded_weights
from pcssl.model.pretrained import Model


def save(model: Model, path: Path) -> None:
    """Write the model, so that `path` is never left half written."""
    parts = {"encoder": model.encoder.state_dict(), "method": model.method_state}
    tensors = {
        f"{part}.{key}": tensor.detach().cpu().contiguous()
        for part, state in parts.items()
        for key, tensor in state.items()
    }
    metadata = {METADATA_KEY: model.description.model_dump_json()}
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, metadata))


def load(model: str | Path, device: str = "cpu") -> Model:
    """Load a run folder or a model file, with the encoder in evaluation mode.

    Args:
        model: a folder that `pcssl pretrain` wrote, or its model.safetensors.
        device: auto, cpu, cuda or cuda:N.

    Raises:
        PcsslError: if the file is missing, damaged or of another format version.
    """
    path = find_model_file(model)
    description = read_description(path)
    try:
        tensors = safetensors.torch.load_file(path)
        with seeded_weights(description.origin.seed):
            encoder = encoders.create(description.encoder.name, **description.encoder.options)
        encoder.load_state_dict(_part(tensors, "encoder"))
    except (SafetensorError, RuntimeError) as error:
        raise damaged(path, "its weights do not match its description") from error
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise damaged(path, "some weights are NaN or infinite")
    return Model(encoder.to(choose_device(device)).eval(), description, _part(tensors, "method"))


def _part(tensors: Mapping[str, Tensor], part: str) -> dict[str, Tensor]:
    prefix = f"{part}."
    return {
        key.removeprefix(prefix): tensor
        for key, tensor in tensors.items()
        if key.startswith(prefix)
    }
