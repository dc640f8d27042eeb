"""The scores of fine-tuned models, with what they were measured on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pcssl.data import Clouds
from pcssl.data.clouds import Indices, Skipped
from pcssl.encoders.tasks import Segmenter
from pcssl.errors import PcsslError
from pcssl.evaluation.metrics import Scores
from pcssl.evaluation.scoring import room_confusions, score_network
from pcssl.evaluation.segmentation import score_scenes
from pcssl.model.pretrained import Model
from pcssl.workflows.provenance import fingerprint, versions
from pcssl.workflows.task_data import TaskData


class Protocol(NamedTuple):
    """`points` are those of one pass, and `stored_points` those of a cloud."""

    name: str
    encoder: str
    data: str
    variant: str | None
    split: str
    points: int
    stored_points: int
    scored_clouds: int
    fingerprint: str


@dataclass(frozen=True)
class TaskResult:
    """Attributes:
    rooms: for semantic segmentation, a confusion matrix for each room or scan.
    folds: the results that were pooled into this one.
    """

    scores: Scores
    protocol: Protocol
    class_names: tuple[str, ...]
    skipped: tuple[Skipped, ...] = ()
    rooms: Indices | None = None
    folds: tuple["TaskResult", ...] = ()

    def to_json(self) -> dict[str, Any]:
        folds = [fold.to_json() for fold in self.folds]
        return {
            **self.scores.to_json(),
            "class_names": self.class_names,
            "protocol": self.protocol._asdict(),
            "versions": versions(),
            "skipped": [each._asdict() for each in self.skipped],
            **({"folds": folds} if folds else {}),
        }


def score_model(model: Model, clouds: Clouds, source: TaskData, split: str) -> TaskResult:
    """Score on `clouds`, whose labels are numbered as the model's classes."""
    about, network, rooms = model.description, model.network, None
    assert network is not None
    if about.task == "semseg" and isinstance(network, Segmenter):
        rooms = room_confusions(network, about, clouds)
        scores = score_scenes(rooms, about.class_names)
    else:
        scores = score_network(network, about, clouds)
    protocol = Protocol(
        about.task,
        about.encoder.name,
        source.data.name,
        source.variant,
        split,
        min(about.preprocessing.points, clouds.points),
        clouds.points,
        len(clouds),
        fingerprint(clouds),
    )
    return TaskResult(scores, protocol, about.class_names, clouds.skipped, rooms)


def pool(folds: Sequence[TaskResult]) -> TaskResult:
    """Add up the folds' intersections and unions before dividing, as S3DIS's protocol does."""
    first = folds[0]
    if any(fold.class_names != first.class_names for fold in folds):
        raise PcsslError("The models have different classes, so they cannot be pooled. Pass one.")
    rooms = np.concatenate([np.asarray(fold.rooms) for fold in folds])
    protocol = first.protocol._replace(
        variant=None,
        split=f"{len(folds)} folds pooled",
        scored_clouds=sum(fold.protocol.scored_clouds for fold in folds),
        fingerprint="+".join(fold.protocol.fingerprint for fold in folds),
    )
    skipped = tuple(each for fold in folds for each in fold.skipped)
    scores = score_scenes(rooms, first.class_names)
    return TaskResult(scores, protocol, first.class_names, skipped, rooms, tuple(folds))
