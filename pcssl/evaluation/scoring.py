"""Scoring a fine-tuned network on clouds whose labels are numbered as its outputs are."""

from collections.abc import Iterator

import numpy as np

from pcssl.data.clouds import POINT_LABEL, Clouds, Indices
from pcssl.data.rows import pieces
from pcssl.data.splits import find_families
from pcssl.encoders.tasks import Classifier, Segmenter
from pcssl.evaluation.metrics import Scores, confusion_matrix, score_classes
from pcssl.evaluation.segmentation import score_parts, score_scenes
from pcssl.model.description import Description
from pcssl.model.network import Network
from pcssl.model.prediction import class_logits, filled_up, point_logits

# What a task's models are compared by.
HEADLINE = {"classify": "accuracy", "partseg": "miou", "semseg": "miou"}


def score_network(network: Network, description: Description, clouds: Clouds) -> Scores:
    names, points = description.class_names, description.preprocessing.points
    if isinstance(network, Classifier):
        predicted = class_logits(network, clouds.first_points(points), points).argmax(axis=1)
        return score_classes(np.asarray(clouds.labels), predicted, names, find_families(clouds))
    if description.task == "semseg":
        return score_scenes(room_confusions(network, description, clouds), names)
    clouds = filled_up(clouds, points)
    categories = clouds.labels if description.categories else None
    return score_parts(
        point_logits(network, clouds.inputs, categories, points),
        _point_labels(clouds),
        np.zeros(len(clouds), np.int64) if categories is None else categories,
        description.categories or {"all": range(len(names))},
        find_families(clouds),
    )


def room_confusions(network: Segmenter, description: Description, blocks: Clouds) -> Indices:
    """(rooms, classes, classes): the points of each room or scan, by true and predicted class."""
    classes, points = len(description.class_names), description.preprocessing.points
    blocks = filled_up(blocks, points)
    rooms = np.unique(find_families(blocks), return_inverse=True)[1]
    counts = np.zeros((rooms.max() + 1, classes, classes), np.int64)
    logits = point_logits(network, blocks.inputs, None, points)
    for room, block, truth in zip(rooms, logits, _point_labels(blocks), strict=True):
        counts[room] += confusion_matrix(truth, block.argmax(axis=1), classes)
    return counts


def _point_labels(clouds: Clouds) -> Iterator[Indices]:
    """The repeats that fill up a small cloud count as unlabelled, so that no point counts twice."""
    labels, counts = clouds.point_fields[POINT_LABEL], clouds.counts
    for piece in pieces(labels):
        yield from np.where(np.arange(clouds.points) < counts[piece, None], labels[piece], -1)
