"""A few shapes or whole rooms, with their true and their predicted classes."""

import numpy as np
from numpy.typing import NDArray

from pcssl.data import Clouds
from pcssl.data.clouds import POINT_LABEL, ROOM_POSITION, Indices
from pcssl.data.geometry import turn_upright
from pcssl.data.splits import find_families
from pcssl.encoders.tasks import Segmenter
from pcssl.model.prediction import filled_up, point_logits
from pcssl.model.pretrained import Model
from pcssl.report.segments import Segmented
from pcssl.workflows.report.clouds import labels_in, spread

PREDICTION = "prediction"
_SHAPES, _ROOMS = 6, 3
_MOST_BLOCKS, _MOST_PLACED = 48, 1024


def segmented_examples(model: Model, clouds: Clouds) -> list[Segmented]:
    """Of `clouds`, whose labels are numbered as the model's. The choice follows the data alone."""
    if model.description.blocks:
        rooms = find_families(clouds)
        every = np.unique(rooms)
        chosen = every[spread(np.zeros_like(every), _ROOMS)]
        return [_room(model, clouds.select(np.flatnonzero(rooms == room))) for room in chosen]
    clouds = clouds.select(spread(labels_in(clouds), _SHAPES))
    categories, names = list(model.description.categories), np.asarray(clouds.names)
    titles = [categories[label] for label in labels_in(clouds)] if categories else names
    truths = clouds.point_fields[POINT_LABEL]
    return [
        Segmented(titles[row], clouds.xyz[row][:n], truths[row][:n], {PREDICTION: found[:n]})
        for row, (n, found) in enumerate(zip(clouds.counts, _predicted(model, clouds), strict=True))
    ]


def _predicted(model: Model, clouds: Clouds) -> list[Indices]:
    """As they are scored: a part is chosen among those of the shape's category."""
    about, network = model.description, model.network
    assert isinstance(network, Segmenter)
    points, parts = about.preprocessing.points, list(about.categories.values())
    categories = clouds.labels if parts else None
    found = []
    for row, logits in enumerate(
        point_logits(network, filled_up(clouds, points).inputs, categories, points)
    ):
        allowed = (
            np.arange(logits.shape[1]) if categories is None else np.array(parts[categories[row]])
        )
        found.append(allowed[logits[: clouds.points, allowed].argmax(axis=1)])
    return found


def _room(model: Model, blocks: Clouds) -> Segmented:
    """The blocks nearest to the room's middle, each put back in its place."""
    start = max(0, (len(blocks) - _MOST_PLACED) // 2)
    blocks = blocks.select(np.arange(len(blocks))[start : start + _MOST_PLACED])
    xyz = _room_coordinates(model, blocks)
    centres = xyz.mean(axis=1)[:, :2]
    distances = np.abs(centres - np.median(centres, axis=0)).max(axis=1)
    nearest = np.sort(np.argsort(distances, kind="stable")[:_MOST_BLOCKS])
    name = str(np.asarray(blocks.groups)[0] or np.asarray(blocks.names)[0].rsplit("#", 1)[0])
    name += " (part)" * (len(nearest) < len(blocks))
    blocks = blocks.select(nearest)
    real = np.arange(blocks.points) < blocks.counts[:, None]
    truth, found = np.asarray(blocks.point_fields[POINT_LABEL]), np.stack(_predicted(model, blocks))
    return Segmented(
        name, turn_upright(xyz[nearest][real], "z"), truth[real], {PREDICTION: found[real]}
    )


def _room_coordinates(model: Model, blocks: Clouds) -> NDArray[np.float32]:
    """With z up. A place runs from 0 to 1, and a block's own xyz shows the room's sides."""
    places, sides = np.asarray(blocks.point_fields[ROOM_POSITION]), np.ptp(blocks.xyz[:], axis=1)
    if model.description.blocks and model.description.blocks.network_up == "y":
        sides = sides[:, [0, 2, 1]]
    return np.asarray(places * sides.sum(0) / np.maximum(np.ptp(places, axis=1).sum(0), 1e-9))
