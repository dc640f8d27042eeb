"""Philox4x32-10 (Salmon et al., 2011) on int64 tensors: random numbers with no state."""

import torch
from torch import Tensor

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


def uniform(seed: int, step: Tensor, stream: int, count: int) -> Tensor:
    """`count` numbers in [0, 1) on the device of `step`. Streams below 16 belong to the views."""
    items = torch.arange(-(-count // 4), device=step.device)
    return to_uniform(words(seed, (items, stream, 0, step))).flatten()[:count]
