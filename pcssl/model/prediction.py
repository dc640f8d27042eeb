"""A network's logits for clouds that are already preprocessed."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pcssl.data.clouds import Clouds, Indices
from pcssl.data.rows import Array, transform
from pcssl.encoders.tasks import Classifier, Segmenter
from pcssl.model.inference import clouds_per_batch, device_of, encode_clouds, in_mode
from pcssl.model.pose import Embedder
from pcssl.model.probe_heads import ProbeClassifier

_HEAD_ROWS = 32


def filled_up(clouds: Clouds, points: int) -> Clouds:
    """Files of fewer than `points` repeat theirs, as they did in training.

    A split is stored no longer than its largest cloud, on which no result should depend.
    """
    if clouds.facts is None or clouds.points >= points:
        return clouds
    counts = clouds.counts

    def repeat(values: NDArray[Any], rows: Indices) -> NDArray[Any]:
        return np.asarray(
            values[np.arange(len(rows))[:, None], np.arange(points) % counts[rows, None]]
        )

    return clouds.with_arrays(lambda _, array: transform(array, repeat))


def class_logits(network: Classifier, clouds: Clouds, points: int) -> NDArray[np.float32]:
    """(S, classes). A fine-tuned network gets `points` or more; a probe, clouds as they are."""
    if isinstance(network, ProbeClassifier):
        embedder = Embedder(network.encoder, network.preprocessing)
        features = encode_clouds(embedder, filled_up(clouds, embedder.min_points))
    else:
        features = encode_clouds(network.encoder, _counted_as(filled_up(clouds, points), points))
    # How a matrix product rounds depends on its shape, so every block is filled up to one size.
    blocks = np.pad(features, ((0, -len(features) % _HEAD_ROWS), (0, 0)))
    with torch.no_grad(), in_mode(network, training=False):
        logits = [
            network.head(block.to(device_of(network))).cpu()
            for block in torch.from_numpy(blocks).split(_HEAD_ROWS)
        ]
    return torch.cat(logits)[: len(features)].numpy()


def _counted_as(clouds: Clouds, least: int) -> Clouds:
    """Let the repeats among the first `least` points count as points."""
    if clouds.facts is None:
        return clouds
    facts = clouds.facts.copy()
    facts["distinct"] = np.maximum(facts["distinct"], least)
    return replace(clouds, facts=facts)


def point_logits(
    network: Segmenter, clouds: Array, categories: Indices | None, points: int
) -> Iterator[NDArray[np.float32]]:
    """The (P, classes) logits of each of the (S, P, C) clouds, for every one of its points.

    Neighbourhoods and maxima change with density, so a cloud of more than `points` is dealt at
    random into passes of that many. The last pass is filled up from the first.
    """
    device, stored = device_of(network), clouds.shape[1]
    points = min(points, stored)
    passes = -(-stored // points)
    order = np.random.default_rng(0).permutation(stored) if passes > 1 else np.arange(stored)
    dealt, undo = np.resize(order, passes * points), np.argsort(order)
    size, together = clouds_per_batch(device, len(dealt)), clouds_per_batch(device, points)
    for start in range(0, len(clouds), size):
        batch = torch.tensor(clouds[start : start + size][:, dealt])
        arguments = [batch.reshape(-1, points, batch.shape[2])]
        if categories is not None:
            arguments.append(torch.tensor(categories[start : start + size].repeat(passes)))
        with torch.no_grad(), in_mode(network, training=False):
            logits = [
                network(*(each.to(device) for each in part)).logits.cpu()
                for part in zip(*(each.split(together) for each in arguments), strict=True)
            ]
        yield from torch.cat(logits).reshape(len(batch), len(dealt), -1).numpy()[:, undo]
