"""Which clouds a model had the labels of, so that it is never scored on those."""

import logging
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from pcssl.data import Clouds, DataSet
from pcssl.data.catalog import TEST
from pcssl.data.clouds import STORED_XYZ
from pcssl.data.rows import pieces
from pcssl.errors import PcsslError

logger = logging.getLogger(__name__)

Keys = NDArray[np.int64]
_HASHED_POINTS = 16


def cloud_keys(clouds: Clouds, data: DataSet) -> Keys:
    """(S, 2): a hash of each cloud's geometry, and one of its group, if it has one."""
    if clouds.facts is not None:
        geometry = clouds.facts["digest"].astype(np.int64)
    else:
        xyz = clouds.point_fields.get(STORED_XYZ, clouds.xyz)
        starts = (xyz[piece][:, :_HASHED_POINTS] for piece in pieces(xyz))
        # Sorted magnitudes are the same whichever axis was turned up.
        geometry = np.array([_key(c.tobytes()) for s in starts for c in np.sort(np.abs(s))])
    keys = np.stack([geometry, geometry], axis=1)
    for row, group in enumerate(() if clouds.groups is None else clouds.groups):
        if group:
            keys[row, 1] = _key(ascii((data.name, group)).encode())
    return keys


def _key(content: bytes) -> int:
    return int.from_bytes(blake2b(content, digest_size=8).digest(), signed=True)


def find_seen(clouds: Clouds, data: DataSet, split: str, seen: Keys) -> NDArray[np.bool_]:
    """Which clouds are among `seen`, or of a group that is.

    A benchmark's test split stays whole in spite of a few copies, as in its protocol.
    """
    if not len(seen):
        return np.zeros(len(clouds), dtype=bool)
    found = np.asarray(np.isin(cloud_keys(clouds, data), seen).any(axis=1))
    return found & (not (data.benchmark and split == TEST and found.mean() < 0.05))


def unseen(clouds: Clouds, data: DataSet, split: str, seen: Keys) -> Clouds:
    """The clouds that can be scored honestly."""
    found = find_seen(clouds, data, split, seen)
    if found.all():
        raise PcsslError(
            f"The model is trained on all {len(clouds):,} clouds of the {split} part of "
            f"{data.name}, or on copies of them, so they cannot score it. Hold out other clouds."
        )
    if not found.any():
        return clouds
    logger.info(
        f"Not scoring {found.sum():,} of {len(clouds):,} clouds: the model is trained on them, "
        "on copies of them or on their groups."
    )
    return clouds.select(np.flatnonzero(~found))
