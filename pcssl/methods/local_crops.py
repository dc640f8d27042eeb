"""Small patches of the two views, which a method compares with the whole views."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from pcssl.encoders.layers import Norm
from pcssl.methods.options import LocalCropOptions


def local_crop(view: Tensor, centre: int, points: int) -> Tensor:
    """The `points` of each (N, C) cloud that are nearest to its point `centre`, re-centred."""
    distances = (view[..., :3] - view[:, centre, None, :3]).square().sum(dim=2)
    nearest = distances.topk(points, largest=False).indices
    xyz, features = view.take_along_dim(nearest[..., None], dim=1).tensor_split([3], dim=2)
    return torch.cat([xyz - xyz.mean(dim=1, keepdim=True), features], dim=2)


def encode_local_crops(
    encoder: nn.Module, views: Sequence[Tensor], options: LocalCropOptions
) -> Sequence[Tensor]:
    """The (B, F) features of each crop. The crops are cut from the views in turn.

    A view's points come in random order, so its first ones are random centres with no new draw.
    """
    size = views[0].shape[1]
    points = max(round(options.share * size), getattr(encoder, "min_points", 1))
    crops = [local_crop(views[n % 2], n // 2 % size, points) for n in range(options.crops)]
    with _statistics_kept(encoder):
        features: Tensor = encoder(torch.cat(crops))
    return features.chunk(options.crops)


@contextmanager
def _statistics_kept(encoder: nn.Module) -> Iterator[None]:
    """The finished encoder sees whole shapes, so patches stay out of its running statistics."""
    momenta = {layer: layer.momentum for layer in encoder.modules() if isinstance(layer, Norm)}
    for layer in momenta:
        layer.momentum = 0.0
    try:
        yield
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum
