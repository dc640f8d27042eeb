"""Philox4x32-10 (Salmon et al., 2011) on int64 tensors: random numbers with no state."""

import torch
from torch import Tensor

from pcssl.ops.backends import backend_of, is_native
from pcssl.ops.library import define

_WORD = 0xFFFFFFFF


def words(seed: int, counter: tuple[Tensor | int, ...]) -> Tensor:
    """The four 32-bit words (..., 4) of a 64-bit seed and four counters, which broadcast."""
    c0, c1, c2, c3 = (value & _WORD for value in counter)
    k0, k1 = seed & _WORD, seed >> 32 & _WORD
    for _ in range(10):
        # int64 wraps round, which leaves the 64 bits of the unsigned product.
        first, second = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1 = (second >> 32 & _WORD) ^ c1 ^ k0, second & _WORD
        c2, c3 = (first >> 32 & _WORD) ^ c3 ^ k1, first & _WORD
        k0, k1 = (k0 + 0x9E3779B9) & _WORD, (k1 + 0xBB67AE85) & _WORD
    return torch.stack([torch.as_tensor(word) for word in (c0, c1, c2, c3)], dim=-1)


def to_uniform(random_words: Tensor) -> Tensor:
    """float32 in [0, 1), from the top 24 bits."""
    return (random_words >> 8).float() * 2.0**-24


def signed(seed: int) -> int:
    """The same 64 bits as an int64, which is what an operator can take."""
    return (seed + 2**63) % 2**64 - 2**63


def uniform(seed: int, step: Tensor, stream: int, count: int) -> Tensor:
    """`count` numbers in [0, 1) on the device of `step`. Streams below 16 belong to the views."""
    numbers: Tensor = (_operator if is_native(step) else reference)(
        signed(seed), step, stream, count
    )
    return numbers


def reference(seed: int, step: Tensor, stream: int, count: int) -> Tensor:
    items = torch.arange(-(-count // 4), device=step.device)
    return to_uniform(words(seed, (items, stream, 0, step))).flatten()[:count]


def _kernel(seed: int, step: Tensor, stream: int, count: int) -> Tensor:
    backend = backend_of(step)
    numbers = backend.empty(count)
    backend.launch("uniform", seed % 2**64, step, stream, numbers)
    return numbers


def _fake(seed: int, step: Tensor, stream: int, count: int) -> Tensor:
    return step.new_empty(count, dtype=torch.float32)


_operator = define("uniform", _kernel, _fake)
