"""Reading another project's checkpoint into tensors with plain names."""

import pickle
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from pcssl.errors import PcsslError, first_few
from pcssl.model.description import METADATA_KEY

_ENTRIES = ("model_state_dict", "state_dict", "model")
# The misspelling is STRL's own.
_WRAPPERS = re.compile(r"^(?:(?:module|_orig_mod|backbone|online_network|online_netwrok)\.)+")
_SAVE_WEIGHTS = "Save the weights alone, with torch.save(model.state_dict(), FILE)."


@dataclass(frozen=True)
class Checkpoint:
    """Attributes:
    tensors: by name, without the prefixes of wrappers.
    entry: the key under which the file held them, if any.
    metadata: what a file that pcssl exported says about itself.
    """

    path: Path
    tensors: dict[str, Tensor]
    entry: str | None
    metadata: str | None = None

    @property
    def encoder_prefix(self) -> str:
        """A PointNet with a head keeps its encoder under "feat", as their names would collide."""
        return "feat." if "feat.conv1.weight" in self.tensors else ""

    @property
    def is_occo(self) -> bool:
        return self.entry == _ENTRIES[0] or any(k.startswith("folding") for k in self.tensors)

    def unknown(self, cause: str) -> PcsslError:
        found = [f"{key} {tuple(t.shape)}" for key, t in self.tensors.items() if t.ndim > 1]
        return PcsslError(
            f"{self.path} has a layout that pcssl does not know: {cause}. Pass a DGCNN or a "
            "PointNet as dgcnn.pytorch, CrossPoint, OcCo or STRL save it. Its weights are:"
            f"{first_few(found or ['none'])}"
        )


def read_checkpoint(path: Path) -> Checkpoint:
    """No code in the file is run."""
    if not path.is_file():
        raise PcsslError(f"The checkpoint {path} does not exist, or is no file. Check the path.")
    if path.suffix == ".safetensors":
        raise PcsslError(
            f"{path} is a safetensors file. A pcssl model needs no import; of any other, pass the "
            ".pth, .t7 or .ckpt file."
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise PcsslError(
            f"{path} is no PyTorch file, or holds objects beside tensors, which could run code "
            f"when they are loaded. {_SAVE_WEIGHTS}"
        ) from error
    # torch fails on damaged files in too many ways to list.
    except Exception as error:
        raise PcsslError(
            f"{path} is damaged or is no PyTorch file ({type(error).__name__}). Download it again."
        ) from error
    if not isinstance(content, Mapping):
        raise PcsslError(f"{path} holds a {type(content).__name__}, not weights. {_SAVE_WEIGHTS}")
    entry = next((key for key in _ENTRIES if isinstance(content.get(key), Mapping)), None)
    tensors: dict[str, Tensor] = {}
    state = content[entry] if entry else content
    for key, value in state.items():
        if isinstance(value, Tensor):
            plain = _WRAPPERS.sub("", str(key))
            if tensors.setdefault(plain, value) is not value:
                raise PcsslError(f"{path} holds two networks, each with a '{plain}'. Save one.")
    if not tensors:
        raise PcsslError(
            f"{path} has no weights at its top or under {', '.join(_ENTRIES)}. {_SAVE_WEIGHTS} "
            f"Its entries are:{first_few(list(content))}"
        )
    return Checkpoint(
        path, tensors, entry, (getattr(state, "_metadata", None) or {}).get(METADATA_KEY)
    )
