"""All that a run needs to go on, and its form as a safetensors file."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from pcssl.errors import PcsslError

FORMAT_VERSION = 1
_METADATA_KEY = "pcssl_state"
_HEADER_LENGTH_BYTES = 8
_TYPE_NAMES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


class State(NamedTuple):
    """A run after `steps` steps. There is no random state: every draw follows from the step.

    Attributes:
        tensors: by a dotted name that starts with their owner's.
        values: what JSON can hold, by owner.
    """

    steps: int
    tensors: dict[str, Tensor]
    values: dict[str, Any]

    def copied(self) -> "State":
        """A copy on the host, which further steps leave alone."""
        plain = torch.contiguous_format
        return self._replace(
            tensors={
                name: tensor.detach().to("cpu", copy=True, memory_format=plain)
                for name, tensor in self.tensors.items()
            }
        )

    def part(self, owner: str) -> dict[str, Tensor]:
        start = f"{owner}."
        return {n.removeprefix(start): t for n, t in self.tensors.items() if n.startswith(start)}


def owned_by(owner: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{owner}.{name}": tensor for name, tensor in tensors.items()}


def tensors_of(task: nn.Module) -> dict[str, Tensor]:
    """The parameters and buffers, each once. A state dict would leave some buffers out."""
    return owned_by("task", dict([*task.named_parameters(), *task.named_buffers()]))


@torch.no_grad()
def restore_task(task: nn.Module, state: State) -> None:
    own, saved = tensors_of(task), owned_by("task", state.part("task"))
    for name in sorted(own.keys() | saved.keys()):
        if name not in own or name not in saved or own[name].shape != saved[name].shape:
            raise PcsslError(
                f"The saved state and this run's networks differ in {name}. Resume with the "
                "version of pcssl, and of the method, that began the run."
            )
        own[name].copy_(saved[name])


def encode(state: State) -> list[bytes | memoryview]:
    """The file of a copied state, in pieces that share the tensors' memory.

    safetensors' own writer would copy them twice while it holds the GIL, and so halt the training.
    """
    fields = {"format_version": FORMAT_VERSION, "steps": state.steps, "values": state.values}
    header: dict[str, Any] = {"__metadata__": {_METADATA_KEY: json.dumps(fields)}}
    pieces, end = [], 0
    # The widest first, after a header of whole words, so that each is aligned.
    for name, tensor in sorted(state.tensors.items(), key=lambda item: -item[1].itemsize):
        start, end = end, end + tensor.nbytes
        dtype = _TYPE_NAMES[tensor.dtype]
        header[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": [start, end]}
        pieces.append(tensor.flatten().view(torch.uint8).numpy().data)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % _HEADER_LENGTH_BYTES)
    return [len(text).to_bytes(_HEADER_LENGTH_BYTES, "little"), text, *pieces]


def decode(content: bytes) -> State:
    fields = _fields(content)
    return State(fields["steps"], safetensors.torch.load(content), fields["values"])


def format_of(content: bytes) -> object:
    """The version that a file states, or None if it is too damaged to state one."""
    try:
        return _fields(content)["format_version"]
    except (ValueError, KeyError, TypeError):
        return None


def _fields(content: bytes) -> Any:
    """safetensors gives metadata only of a whole file on disk."""
    length = int.from_bytes(content[:_HEADER_LENGTH_BYTES], "little")
    header = json.loads(content[_HEADER_LENGTH_BYTES : _HEADER_LENGTH_BYTES + length])
    return json.loads(header["__metadata__"][_METADATA_KEY])
