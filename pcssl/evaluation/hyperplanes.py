"""A fitted one-against-one linear SVM: a hyperplane for each pair of classes, and their vote."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from pcssl.data.clouds import Indices

Matrix = NDArray[np.floating[Any]]

_TILE = 2048  # pairs, and samples, that are compared at a time


@dataclass(frozen=True)
class LinearSvm:
    """The pairs are in the order of `np.triu_indices(len(classes), 1)`.

    A positive `x @ weights[p] + intercepts[p]` is a vote for the first class of pair p, and any
    other for the second. The most votes win, and a tie goes to the lower class.

    Attributes:
        vectors: the support vectors, (V, F).
        dual: their sparse coefficients, (pairs, V). A thousand classes' weights would take 8 GB.
    """

    classes: Indices
    vectors: NDArray[np.float64]
    dual: csr_array
    intercepts: NDArray[np.float64]

    @property
    def weights(self) -> NDArray[np.float64]:
        return np.asarray(self.dual @ self.vectors)

    def predict(self, queries: Matrix) -> Indices:
        # Each class starts with the votes of the pairs in which it comes second.
        votes = np.tile(np.arange(len(self.classes)), (len(queries), 1))
        for rows, decisions, sides in self._decisions(queries):
            votes[rows] += (decisions > 0) @ sides
        return np.asarray(self.classes[votes.argmax(axis=1)])

    def shortfall(self, samples: Matrix, labels: Indices) -> NDArray[np.float64]:
        """Each sample's largest hinge loss among the pairs of its own class."""
        own, worst = np.searchsorted(self.classes, labels), np.zeros(len(samples))
        for rows, decisions, sides in self._decisions(samples):
            signs = sides.T[own[rows]].toarray()
            worst[rows] = np.maximum(worst[rows], (abs(signs) - signs * decisions).max(axis=1))
        return worst

    def _decisions(self, samples: Matrix) -> Iterator[tuple[slice, Matrix, csr_array]]:
        """Tiles of (samples, pairs), with their pairs' (pairs, classes) signs: 1 for the first."""
        one_hot = csr_array(np.eye(len(self.classes), dtype=np.int64))
        first, second = np.triu_indices(len(self.classes), 1)
        for pairs in _tiles(len(first)):
            weights = self.dual[pairs] @ self.vectors
            sides = one_hot[first[pairs]] - one_hot[second[pairs]]
            for rows in _tiles(len(samples)):
                yield rows, samples[rows] @ weights.T + self.intercepts[pairs], sides


def _tiles(count: int) -> list[slice]:
    return [slice(start, start + _TILE) for start in range(0, count, _TILE)]
