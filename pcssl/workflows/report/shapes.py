"""What an encoder makes of whole shapes: their map, their neighbours and a probe's confusions."""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pcssl.data import Clouds
from pcssl.data.clouds import UNLABELLED, Indices
from pcssl.errors import PcsslError
from pcssl.evaluation.metrics import confusion_matrix
from pcssl.evaluation.probe import Probe
from pcssl.evaluation.svm import svm_predict
from pcssl.model.description import PROTOCOL_POINTS
from pcssl.model.embedding import finite
from pcssl.model.inference import encode_clouds
from pcssl.model.pose import Embedder
from pcssl.model.pretrained import Model
from pcssl.model.search import nearest_rows
from pcssl.report.neighbors import Found
from pcssl.workflows.checks import check_encoder_input
from pcssl.workflows.report.clouds import Shown, labels_in, spread

_QUERIES, _MATCHES = 5, 5
_FEWEST_TO_VALIDATE = 3


@dataclass(frozen=True)
class Embedded:
    """A sample of shapes. `labels` are places among `class_names`, or UNLABELLED."""

    clouds: Clouds
    embeddings: NDArray[np.float32]
    labels: Indices
    class_names: tuple[str, ...]

    @classmethod
    def of(cls, model: Model, shown: Shown, most: int) -> Self:
        # A file of many clouds counted as one when the files were chosen.
        clouds = shown.clouds.select(spread(labels_in(shown.clouds), most))
        points = max(
            model.encoder.min_points, min(model.description.preprocessing.points, PROTOCOL_POINTS)
        )
        check_encoder_input(model.encoder, clouds, points)
        embedder = Embedder(model.encoder, shown.data.preprocessing)
        embeddings = finite(encode_clouds(embedder, clouds.first_points(points)), clouds)
        labels = labels_in(clouds)
        names = model.description.class_names if model.network else shown.data.class_names
        if not names:
            values = np.unique(labels[labels != UNLABELLED])
            names = tuple(map(str, values))
            labels = np.where(labels == UNLABELLED, UNLABELLED, np.searchsorted(values, labels))
        return cls(clouds, embeddings, labels, names)

    @property
    def classes(self) -> list[str | None]:
        return [None if label == UNLABELLED else self.class_names[label] for label in self.labels]

    def neighbors(self) -> list[list[Found]]:
        """A few queries, which follow from the labels alone, each with its nearest by cosine."""
        queries, classes, xyz = spread(self.labels, _QUERIES), self.classes, self.clouds.xyz
        names = [name.rpartition("/")[2] for name in np.asarray(self.clouds.names)]
        counts = np.minimum(self.clouds.counts, PROTOCOL_POINTS)
        nearest = nearest_rows(self.embeddings[queries], self.embeddings, _MATCHES + 1)
        found = []
        for query, rows, cosines in zip(queries, *nearest, strict=True):
            # The query comes first, even if a copy of it ties with it.
            ranked = {query: 1.0} | dict(zip(rows, cosines, strict=True))
            found.append(
                [
                    Found(xyz[row][: counts[row]], names[row], classes[row], cosine)
                    for row, cosine in islice(ranked.items(), len(rows))
                ]
            )
        return found

    def probe_confusion(self) -> Indices | None:
        """Of an SVM that is cross-validated on these clouds; None if too few have labels."""
        rows = np.flatnonzero(self.labels != UNLABELLED)
        rows = rows[np.bincount(self.labels[rows])[self.labels[rows]] >= _FEWEST_TO_VALIDATE]
        clouds = replace(self.clouds.select(rows), labels=self.labels[rows])
        try:
            probe = Probe.across_folds(clouds, self.class_names, clouds.points, 0, None, 1)
        except PcsslError:
            return None
        predicted = probe.classify(self.embeddings[rows], self.embeddings[rows], svm_predict)
        return confusion_matrix(probe.scored_labels, predicted, len(self.class_names))
