"""A device for each of a run's processes."""

import os

import torch

from pcssl.errors import PcsslError
from pcssl.model.placement import choose_device
from pcssl.team import Team


def device_for(name: str, batch_size: int, team: Team) -> torch.device:
    """This process's device of the kind `name`, if the processes can share the batch."""
    if batch_size < team.size:
        raise PcsslError(
            f"A batch of {batch_size} clouds cannot be shared among {team.size} processes. "
            "--batch-size counts the clouds of all of them: raise it, or start fewer."
        )
    if team.size > 1 and name != "cpu" and torch.cuda.is_available():
        torch.cuda.set_device(_own_gpu(name))  # NCCL and "cuda" both mean the current one.
    device = choose_device(name)
    if all(team.highest(device.type == "cpu", device.type == "cuda")):
        raise PcsslError(
            "Only some of the processes have a GPU. Give each one, or pass --device cpu."
        )
    return device


def _own_gpu(name: str) -> int:
    usable = 1 if name.startswith("cuda:") else torch.cuda.device_count()
    if (needed := int(os.environ.get("LOCAL_WORLD_SIZE", 1))) > usable:
        raise PcsslError(
            f"{needed} processes on this machine need a GPU each, and --device {name} gives "
            f"{usable}. Lower --nproc-per-node, or pass --device cuda and choose the GPUs with "
            "CUDA_VISIBLE_DEVICES."
        )
    return choose_device(name).index if usable == 1 else int(os.environ.get("LOCAL_RANK", 0))
