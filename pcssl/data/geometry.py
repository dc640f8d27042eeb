"""Bringing a raw cloud into the frame that encoders are trained in."""

import numpy as np
from numpy.typing import NDArray


def to_unit_sphere(xyz: NDArray[np.float64]) -> NDArray[np.float32]:
    """Centre (N, 3) points on their centroid and scale the farthest to distance 1.

    Narrowing comes last, because survey coordinates lose their detail in float32.
    """
    centred = xyz - xyz.mean(axis=0)
    radius = np.linalg.norm(centred, axis=1).max()
    unit: NDArray[np.float32] = (centred / (radius or 1.0)).astype(np.float32)
    return unit
