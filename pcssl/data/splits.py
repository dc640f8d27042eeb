"""Seeded, stratified parts of a labelled split."""

import numpy as np

from pcssl.data.dataset import Indices


def hold_out(labels: Indices, share: float, seed: int) -> tuple[Indices, Indices]:
    """Return the sorted indices (kept, held out), with `share` of each class held out.

    Every class keeps at least one member.
    """
    generator = np.random.default_rng(seed)
    held = np.zeros(len(labels), dtype=bool)
    for label in np.unique(labels):
        members = generator.permutation(np.flatnonzero(labels == label))
        held[members[: min(round(share * len(members)), len(members) - 1)]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)
