"""A model's embeddings as a step of a scikit-learn pipeline."""

from collections.abc import Sized
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin

from pcssl.data.given import Given
from pcssl.errors import PcsslError
from pcssl.model.description import find_model_file
from pcssl.model.file import Snapshot, load
from pcssl.model.pretrained import Model, Points


class PointCloudEmbedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns each cloud into a row of features with a frozen encoder. `fit` learns nothing.

    X is a (B, N, C) array, a list of (N, C) clouds of any sizes, or a list or column of paths.
    A pickle or a clone carries the weights, and uses them if the model's file is gone.

    Args:
        model: a run folder, a model file, or what `pcssl.load` returned.
        points: the most to take of each cloud, or "all"; by default the model's own count.
        up: the clouds' up axis, if it is not that of the training data's files.
        device: auto, cpu, cuda or cuda:N. A model that is already loaded stays where it is.
    """

    # The `model` argument that was last loaded, with its weights.
    _kept: tuple[str, Snapshot] | None = None
    _in_use: tuple[tuple[str, str], Model] | None = None

    def __init__(
        self,
        model: Model | str | Path,
        *,
        points: Points = None,
        up: str | None = None,
        device: str = "auto",
    ) -> None:
        self.model, self.points, self.up, self.device = model, points, up, device

    def fit(self, X: object = None, y: object = None) -> Self:
        """Load the model as its file now is."""
        if not isinstance(self.model, Model) and (self._kept is None or _exists(self.model)):
            self._kept = self._in_use = None
        self._model().embed([], self.points, up=self.up)
        return self

    def transform(self, X: Given) -> NDArray[np.float32]:
        """Return the (B, F) embeddings."""
        clouds: Any = X
        # A ColumnTransformer hands over a table of one column.
        if getattr(X, "shape", ())[1:] == (1,):
            clouds = np.asarray(X)[:, 0]
        embeddings = self._model().embed(clouds, self.points, up=self.up)
        if isinstance(clouds, Sized) and not isinstance(X, str) and len(clouds) != len(embeddings):
            raise PcsslError(
                f"The {len(clouds):,} samples hold {len(embeddings):,} clouds. Pass one file or "
                "array for each, and no folders or stacks."
            )
        return embeddings

    def _model(self) -> Model:
        if isinstance(self.model, Model):
            return self.model
        wanted = str(self.model), self.device
        if self._in_use is None or self._in_use[0] != wanted:
            if self._kept is None or self._kept[0] != wanted[0]:
                self._kept = wanted[0], Snapshot.of(load(self.model))
            self._in_use = wanted, self._kept[1].restore(self.device)
        return self._in_use[1]

    @property
    def _n_features_out(self) -> int:
        return self._model().encoder.out_features

    def __getstate__(self) -> dict[str, Any]:
        if self._kept is None and not isinstance(self.model, Model) and _exists(self.model):
            self._kept = str(self.model), Snapshot.of(load(self.model))
        return {key: value for key, value in super().__getstate__().items() if key != "_in_use"}

    def __sklearn_clone__(self) -> Self:
        clone: Self = super().__sklearn_clone__()
        clone._kept = self._kept
        return clone

    def __sklearn_is_fitted__(self) -> bool:
        return True


def _exists(model: str | Path) -> bool:
    try:
        find_model_file(model)
    except PcsslError:
        return False
    return True
