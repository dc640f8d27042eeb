"""Where a network lives, and how its first weights are drawn."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from pcssl.diagnosis.kernels import require_correct_kernels
from pcssl.errors import PcsslError


def choose_device(name: str) -> torch.device:
    """Turn auto, cpu, cuda or cuda:N into a device that exists and whose kernels work."""
    device = _find_device(name)
    require_correct_kernels(device)
    return device


def _find_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    match = re.fullmatch(r"cuda(?::(\d+))?", name)
    if match is None:
        raise PcsslError(f"Unknown device '{name}'. Use auto, cpu, cuda or cuda:N.")
    count = torch.cuda.device_count()
    if int(match[1] or 0) >= count:
        cure = f"Use cuda:0 to cuda:{count - 1}" if count else "Use --device cpu"
        raise PcsslError(f"There is no device '{name}': torch sees {count} GPUs. {cure}.")
    return torch.device("cuda", int(match[1]) if match[1] else torch.cuda.current_device())


@contextmanager
def seeded_weights(seed: int) -> Iterator[None]:
    """Draw the weights of modules built inside from `seed`; the caller's generator is kept."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
