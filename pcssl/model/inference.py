"""Running a frozen encoder over many clouds."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from pcssl.data.clouds import Clouds
from pcssl.data.rows import Array

# A CPU is fastest while a batch's activations stay in its cache; a GPU needs enough to fill it.
_BATCH_POINTS = {"cpu": 16_384, "cuda": 262_144}


def device_of(module: nn.Module) -> torch.device:
    return next(module.parameters()).device


def clouds_per_batch(device: torch.device, points: int) -> int:
    return max(1, _BATCH_POINTS.get(device.type, _BATCH_POINTS["cpu"]) // points)


@contextmanager
def in_mode(module: nn.Module, training: bool) -> Iterator[None]:
    """Switch `module` to training or evaluation, then give each layer its own mode back."""
    modes = [(layer, layer.training) for layer in module.modules()]
    module.train(training)
    try:
        yield
    finally:
        for layer, mode in modes:
            layer.training = mode


def extract_features(encoder: nn.Module, clouds: Array) -> NDArray[np.float32]:
    """Encode (S, N, C) clouds as they are into (S, F), leaving the encoder unchanged."""
    device = device_of(encoder)
    size = clouds_per_batch(device, clouds.shape[1])
    with torch.no_grad(), in_mode(encoder, training=False):
        features = [
            encoder(torch.tensor(clouds[start : start + size], device=device)).float().cpu()
            for start in range(0, len(clouds), size)
        ]
    return torch.cat(features).numpy()


def encode_clouds(encoder: nn.Module, clouds: Clouds) -> NDArray[np.float32]:
    """Encode a data set's clouds into (S, F), each without the repeats that fill it up."""
    sizes = np.maximum(clouds.counts, getattr(encoder, "min_points", 1))
    if (sizes >= clouds.points).all():
        return extract_features(encoder, clouds.inputs)
    order = np.argsort(sizes, kind="stable")
    alike = np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1)
    parts = (clouds.select(rows).first_points(sizes[rows[0]]).inputs for rows in alike)
    features = np.concatenate([extract_features(encoder, part) for part in parts])
    return features[np.argsort(order)]
