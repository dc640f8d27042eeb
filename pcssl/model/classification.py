"""The class of each cloud, with probabilities."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from pcssl.data.given import Given
from pcssl.data.reader import Reader
from pcssl.encoders.tasks import Classifier
from pcssl.model.description import Description
from pcssl.model.embedding import finite, names_of
from pcssl.model.prediction import class_logits


@dataclass(frozen=True)
class Predictions:
    """Attributes:
    names: of the B clouds.
    probabilities: (B, classes), in the order of `class_names`.
    """

    names: list[str]
    probabilities: NDArray[np.float32]
    class_names: tuple[str, ...]

    @classmethod
    def joined(cls, parts: Iterable[Self], class_names: tuple[str, ...]) -> Self:
        names, rows = [], [np.empty((0, len(class_names)), np.float32)]
        for part in parts:
            names += part.names
            rows.append(part.probabilities)
        return cls(names, np.concatenate(rows), class_names)

    @property
    def labels(self) -> list[str]:
        """The most probable class of each cloud."""
        return [self.class_names[best] for best in self.probabilities.argmax(axis=1)]


def classified(
    network: Classifier, about: Description, reader: Reader, given: Given
) -> Iterator[Predictions]:
    points = min(about.preprocessing.points, reader.preprocessing.points)
    for clouds in reader.batches(given):
        logits = finite(class_logits(network, clouds, points), clouds)
        probabilities = torch.from_numpy(logits).double().softmax(dim=1).float().numpy()
        yield Predictions(names_of(clouds), probabilities, about.class_names)
