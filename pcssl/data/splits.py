"""Seeded, stratified parts of a labelled split."""

import numpy as np

from pcssl.data.clouds import Clouds, Indices


def hold_out(
    labels: Indices, share: float, seed: int, families: Indices | None = None
) -> tuple[Indices, Indices]:
    """Return the sorted indices (kept, held out), with `share` of each class held out.

    Every class keeps at least one member. A family stays whole, and counts as its first member.
    """
    family_of, family_labels = _by_family(labels, families)
    generator = np.random.default_rng(seed)
    held = np.zeros(len(family_labels), dtype=bool)
    for label in np.unique(family_labels):
        members = generator.permutation(np.flatnonzero(family_labels == label))
        held[members[: min(round(share * len(members)), len(members) - 1)]] = True
    return np.flatnonzero(~held[family_of]), np.flatnonzero(held[family_of])


def assign_folds(labels: Indices, count: int, seed: int, families: Indices) -> Indices:
    """Each cloud's fold, below `count`. The families of each class are dealt out in turn."""
    family_of, family_labels = _by_family(labels, families)
    shuffled = np.random.default_rng(seed).permutation(len(family_labels))
    dealt = shuffled[np.argsort(family_labels[shuffled], kind="stable")]
    folds: Indices = (np.argsort(dealt) % count)[family_of]
    return folds


def _by_family(labels: Indices, families: Indices | None) -> tuple[Indices, Indices]:
    if families is None:
        return np.arange(len(labels)), labels
    _, firsts, family_of = np.unique(families, return_index=True, return_inverse=True)
    return family_of, labels[firsts]


def find_families(clouds: Clouds) -> Indices:
    """A number for each cloud, shared by those linked through groups and equal geometry."""
    parent = list(range(len(clouds)))

    def root(cloud: int) -> int:
        while parent[cloud] != cloud:
            parent[cloud] = parent[parent[cloud]]
            cloud = parent[cloud]
        return cloud

    digests = () if clouds.facts is None else clouds.facts["digest"].tolist()
    for keys in (digests, () if clouds.groups is None else clouds.groups):
        first_with: dict[object, int] = {}
        for cloud, key in enumerate(keys):
            if key != "":
                parent[root(cloud)] = root(first_with.setdefault(key, cloud))
    return np.array([root(cloud) for cloud in range(len(clouds))], dtype=np.int64)
