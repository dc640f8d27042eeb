"""What a result records, so that two can be told apart or compared."""

from hashlib import sha256
from importlib.metadata import version

import numpy as np

from pcssl import __version__
from pcssl.data import Clouds
from pcssl.data.clouds import POINT_LABEL
from pcssl.data.rows import Array, pieces


def versions() -> dict[str, str]:
    return {"pcssl": __version__} | {n: version(n) for n in ("torch", "numpy", "scikit-learn")}


def fingerprint(*parts: Clouds) -> str:
    """The start of the SHA-256 of the clouds as the network gets them, and of their labels."""
    hashed = sha256()
    for clouds in parts:
        arrays: list[Array | None] = [clouds.inputs, clouds.labels]
        for array in (*arrays, clouds.point_fields.get(POINT_LABEL)):
            if array is not None:
                hashed.update(repr(tuple(map(int, array.shape))).encode())
                for piece in pieces(array):
                    hashed.update(np.ascontiguousarray(array[piece]).data)
    return hashed.hexdigest()[:16]
