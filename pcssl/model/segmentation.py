"""A class for every point of a shape or a scan."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pcssl.data.blocks import LEAST_POINTS, block_members
from pcssl.data.clouds import ROOM_POSITION, UNLABELLED, Clouds, Indices
from pcssl.data.geometry import to_unit_sphere
from pcssl.data.given import Given
from pcssl.data.named import Whole
from pcssl.data.options import STORED_POINTS
from pcssl.data.reader import Reader, Stored
from pcssl.data.readers.shape import Shape, Triangles, UnreadableError
from pcssl.data.scenes import BLOCK_CURE, Scene
from pcssl.encoders.tasks import Segmenter
from pcssl.errors import PcsslError, nearest_hint, printable
from pcssl.model.description import Description
from pcssl.model.embedding import names_of
from pcssl.model.prediction import filled_up, point_logits

logger = logging.getLogger(__name__)

# The network labels this many points of a mesh's surface, and at most this many of a shape's own.
_SURFACE_POINTS = 8192
_MOST_SHAPE_POINTS = 1 << 17

Labelled = tuple[Indices, NDArray[np.float32]]


@dataclass(frozen=True)
class Segmentation:
    """The N points or vertices of a file, in its own order, units and axes.

    Attributes:
        labels: (N,) places in `class_names`; -1 for a point whose coordinates are not finite.
        confidence: (N,) the probability of each label.
        triangles: a mesh's (T, 3) vertex numbers.
    """

    name: str
    xyz: NDArray[np.float64]
    labels: Indices
    confidence: NDArray[np.float32]
    class_names: tuple[str, ...]
    triangles: Triangles | None = None


@dataclass(frozen=True)
class PointLabeller:
    """Attributes:
    category: of every shape, for a network that is told it; by default its class in its data set.
    block_size: the side of a scan's blocks; by default as in training.
    """

    network: Segmenter
    about: Description
    reader: Reader
    category: str | None = None
    block_size: float | None = None

    def __post_init__(self) -> None:
        if self.category is not None:
            if not self.about.categories:
                raise PcsslError("This model is told no category. Leave out --category.")
            if self._find_category(self.category) is None:
                hint = nearest_hint(self.category, self.about.categories)
                raise PcsslError(f"Unknown category {self.category!r}.{hint} {self._choices}")
        if self.block_size is not None and not self.about.blocks:
            raise PcsslError("This model takes whole shapes. Leave out --block-size.")
        if self.block_size is not None and not 0 < self.block_size < np.inf:
            raise PcsslError(f"--block-size is {self.block_size}. Pass a length above 0.")

    def segmented(self, given: Given) -> Iterator[Segmentation]:
        for found in self.reader.shapes(given):
            if isinstance(found, Stored):
                yield from self._stored(found)
                continue
            with self.reader.skipping(found.name):
                labelled = self._scan(found) if self.about.blocks else self._shape(found)
                yield self._of_every_row(found.name, found.shape, *labelled)

    def _shape(self, whole: Whole) -> Labelled:
        """A sample like those of training is labelled, and each point follows the nearest of it."""
        category = self._category(whole.class_name)
        sampling, points = whole.preprocessing.sampling, self.reader.preprocessing.points
        count = min(len(whole.shape.xyz), _MOST_SHAPE_POINTS)
        if whole.shape.triangles is not None:
            count = _SURFACE_POINTS
        if sampling == "farthest":
            count = min(count, STORED_POINTS)
        sample = whole.sampled(max(count, points), sampling)
        labels, confidence = self._label(whole.preprocessing.apply(sample).inputs[0], category)
        facts = np.asarray(sample.facts)[0]
        every = to_unit_sphere(whole.shape.xyz, (facts["centre"], facts["radius"]))
        nearest = _nearest(sample.xyz[0][: sample.counts[0]], every)
        return labels[nearest], confidence[nearest]

    def _scan(self, whole: Whole) -> Labelled:
        """Every point of each block is labelled. Those of sparse blocks follow the nearest."""
        blocks, chosen = self.about.blocks, whole.preprocessing
        assert blocks is not None
        scene = Scene(whole.shape, chosen.features, self.block_size or blocks.side, chosen.up)
        labels = np.full(len(scene.xyz), UNLABELLED)
        confidence = np.zeros(len(scene.xyz), np.float32)
        dense = block_members(scene.xyz)
        sparse_share = 1 - sum(map(len, dense)) / len(labels)
        report = f"has {sparse_share:.0%} of its points in blocks of under {LEAST_POINTS}"
        if sparse_share > 0.5:
            raise UnreadableError(f"{report}. {BLOCK_CURE}")
        if sparse_share > 0.1:
            logger.warning(
                f"Warning: {printable(whole.name)} {report}, which take the label of the nearest "
                f"other point. {BLOCK_CURE}"
            )
        for rows in dense:
            fields = scene.fields(np.resize(rows, (1, max(len(rows), self._points))))
            block = blocks.prepare(Clouds(fields.pop("xyz"), point_fields=fields), chosen)
            labels[rows], confidence[rows] = (v[: len(rows)] for v in self._label(block.inputs[0]))
        if sparse_share:
            known, left = np.flatnonzero(labels >= 0), labels < 0
            nearest = known[_nearest(scene.xyz[known], scene.xyz[left])]
            labels[left], confidence[left] = labels[nearest], confidence[nearest]
        return labels, confidence

    def _stored(self, stored: Stored) -> Iterator[Segmentation]:
        data, clouds = stored
        if bool(self.about.blocks) != (ROOM_POSITION in clouds.point_fields):
            takes = "scans or S3DIS" if self.about.blocks else "whole shapes"
            raise PcsslError(
                f"This model takes {takes}, unlike {data.name} ({data.source.layout})."
            )
        for row, name in enumerate(names_of(clouds)):
            one = filled_up(clouds.select(np.array([row])), self._points)
            xyz, label = (
                one.xyz[0][: one.counts[0]],
                UNLABELLED if one.labels is None else one.labels[0],
            )
            if one.facts is not None:
                xyz = xyz * one.facts["radius"][0] + one.facts["centre"][0]
            blocks, chosen = self.about.blocks, data.preprocessing
            inputs = (blocks.prepare(one, chosen) if blocks else chosen.apply(one)).inputs[0]
            with self.reader.skipping(name):
                category = self._category(data.class_name(label))
                labelled = (values[: len(xyz)] for values in self._label(inputs, category))
                yield self._of_every_row(name, Shape(xyz.astype(np.float64)), *labelled)

    def _label(self, inputs: NDArray[np.float32], category: int | None = None) -> Labelled:
        """The best class of each of the (P, C) points, among the parts of the category."""
        told = None if category is None else np.array([category])
        logits = next(point_logits(self.network, inputs[None], told, self._points))
        if not np.isfinite(logits).all():
            raise UnreadableError("makes the model overflow. Check its units and features.")
        parts: Sequence[int] = range(logits.shape[1])
        if category is not None:
            parts = list(self.about.categories.values())[category]
        confidence, best = torch.from_numpy(logits[:, parts]).softmax(dim=1).max(dim=1)
        return np.array(parts)[best.numpy()], confidence.numpy()

    @property
    def _points(self) -> int:
        return self.reader.preprocessing.points

    @property
    def _choices(self) -> str:
        return f"Pass --category one of: {printable(', '.join(self.about.categories))}."

    def _find_category(self, name: str) -> int | None:
        places = {known.casefold(): n for n, known in enumerate(self.about.categories)}
        return places.get(name.casefold())

    def _category(self, class_name: str | None) -> int | None:
        if not self.about.categories:
            return None
        given = self.category or class_name
        if given is None or (place := self._find_category(given)) is None:
            fault = "has no category" if given is None else f"is of the unknown category {given!r}"
            raise UnreadableError(f"{fault}, and the model needs one. {self._choices}")
        return place

    def _of_every_row(
        self, name: str, shape: Shape, labels: NDArray[Any], confidence: NDArray[Any]
    ) -> Segmentation:
        """The points that were dropped as not finite get their rows back."""
        xyz, triangles, kept = shape.xyz, shape.triangles, shape.finite
        if kept is not None:
            xyz, labels, confidence = (
                _spread(xyz, kept, np.nan),
                _spread(labels, kept, UNLABELLED),
                _spread(confidence, kept, 0),
            )
            triangles = None if triangles is None else np.flatnonzero(kept)[triangles]
        return Segmentation(name, xyz, labels, confidence, self.about.class_names, triangles)


def _spread(values: NDArray[Any], kept: NDArray[np.bool_], filler: float) -> NDArray[Any]:
    whole = np.full((len(kept), *values.shape[1:]), filler, values.dtype)
    whole[kept] = values
    return whole


def _nearest(known: NDArray[Any], points: NDArray[Any]) -> Indices:
    from scipy.spatial import KDTree

    tree = KDTree(known, balanced_tree=False)
    return np.asarray(tree.query(points, workers=torch.get_num_threads())[1])
