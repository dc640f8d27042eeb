"""What a model file says about itself. Reading it does not import torch."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError
from safetensors import SafetensorError, safe_open

from pcssl.data.preprocessing import Preprocessing
from pcssl.errors import PcsslError
from pcssl.schema import Table

FORMAT_VERSION = 1
METADATA_KEY = "pcssl"
MODEL_FILE = "model.safetensors"
# The linear probes of both papers read this many points of each cloud.
PROTOCOL_POINTS = 1024


class Component(BaseModel):
    """An encoder or a method: its name in the registry, with its options beside it."""

    model_config = ConfigDict(frozen=True, extra="allow")

    name: str

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Origin(Table):
    """How the weights were made. It holds no path, so that a model can be shared."""

    data: str
    clouds: int
    seed: int
    steps: int
    device: str
    backend: str
    versions: dict[str, str]
    settings: dict[str, Any]
    initialized_from: "Origin | None" = None


class Description(Table):
    format_version: int = FORMAT_VERSION
    task: Literal["pretrain"] = "pretrain"
    encoder: Component
    method: Component
    preprocessing: Preprocessing
    class_names: tuple[str, ...]
    origin: Origin


def find_model_file(model: str | Path) -> Path:
    """The model file that a run folder or a file's path stands for."""
    path = Path(model).expanduser()
    if path.is_dir():
        if not (path / MODEL_FILE).is_file():
            raise PcsslError(
                f"{path} holds no {MODEL_FILE}. Pass the folder of a run that has finished."
            )
        return path / MODEL_FILE
    if not path.exists():
        raise PcsslError(f"The model {path} does not exist. Pass a run folder or its {MODEL_FILE}.")
    return path


def damaged(path: Path, cause: object) -> PcsslError:
    """The error for a model file that cannot be used."""
    return PcsslError(
        f"{path} is damaged or is not a pcssl model ({cause}). "
        f"Pass a whole {MODEL_FILE} that `pcssl pretrain` wrote."
    )


def read_description(path: Path) -> Description:
    """Read the header of a model file, and none of its weights."""
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
        if METADATA_KEY not in metadata:
            raise damaged(path, "it has no pcssl description")
        fields = json.loads(metadata[METADATA_KEY])
        version = fields["format_version"]
        if version != FORMAT_VERSION:
            raise PcsslError(
                f"{path} has model format {version}, and this pcssl reads format "
                f"{FORMAT_VERSION}. Upgrade pcssl."
            )
        return Description.model_validate(fields)
    except (ValidationError, json.JSONDecodeError, KeyError, TypeError) as error:
        raise damaged(path, "its description is not valid") from error
    except (SafetensorError, OSError) as error:
        raise damaged(path, error) from error
