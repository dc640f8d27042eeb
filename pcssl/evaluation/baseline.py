"""The untrained encoder that every score is compared with."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from pcssl import encoders
from pcssl.data.rows import Array
from pcssl.encoders.base import Encoder
from pcssl.encoders.layers import Norm
from pcssl.model.description import Component
from pcssl.model.inference import device_of, in_mode
from pcssl.model.placement import seeded_weights

CALIBRATION_CLOUDS = 512
_CALIBRATION_BATCH = 32


def untrained_encoder(
    architecture: Component, clouds: Array, seed: int, device: torch.device
) -> Encoder:
    """The encoder that a run with `seed` starts from, with BatchNorm calibrated on `clouds`.

    Left at their initial statistics, the layers shrink the features until an SVM scores near
    chance, which would flatter any training.
    """
    with seeded_weights(seed):
        encoder = encoders.create(architecture.name, **architecture.options)
    calibrate_on_sample(encoder.to(device), clouds, seed)
    return encoder.eval()


def calibrate_on_sample(encoder: nn.Module, clouds: Array, seed: int) -> None:
    sample = np.random.default_rng(seed).permutation(len(clouds))[:CALIBRATION_CLOUDS]
    calibrate(encoder, clouds[sample])


def calibrate(encoder: nn.Module, clouds: NDArray[np.float32]) -> None:
    """Set each BatchNorm's running statistics to their mean over batches of (S, N, C) clouds."""
    momenta = {layer: layer.momentum for layer in encoder.modules() if isinstance(layer, Norm)}
    for norm in momenta:
        norm.reset_running_stats()
        norm.momentum = None
    with torch.no_grad(), in_mode(encoder, training=True):
        for batch in np.array_split(clouds, max(1, len(clouds) // _CALIBRATION_BATCH)):
            encoder(torch.tensor(batch, device=device_of(encoder)))
    for norm, momentum in momenta.items():
        norm.momentum = momentum
