"""A trained encoder, with the preprocessing that goes with it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from pcssl.data.geometry import to_unit_sphere
from pcssl.encoders.base import Encoder
from pcssl.errors import PcsslError
from pcssl.model.description import Description
from pcssl.model.inference import extract_features


@dataclass(frozen=True, repr=False)
class Model:
    """What `pcssl.load` returns.

    Attributes:
        encoder: the trainable torch module, (B, N, C) -> (B, F). It does no preprocessing.
        description: the architecture, preprocessing, class names and origin.
        method_state: the weights of the pre-training heads.
    """

    encoder: Encoder
    description: Description
    method_state: dict[str, torch.Tensor]

    def __repr__(self) -> str:
        encoder, method = self.description.encoder.name, self.description.method.name
        return f"Model({encoder}, {method} on {self.description.origin.data})"

    def embed(
        self, clouds: Iterable[ArrayLike | torch.Tensor], points: int | None = None
    ) -> NDArray[np.float32]:
        """Return (B, F) embeddings of a (B, N, 3) array or of (N, 3) clouds of any sizes.

        Each cloud is centred, scaled into the unit sphere and thinned to at most `points` (by
        default the model's own count). Its result does not depend on the other clouds.
        """
        limit = self.description.preprocessing.points if points is None else points
        if limit < self.encoder.min_points:
            raise PcsslError(f"points is {limit}; pass {self.encoder.min_points} or more.")
        prepared = [self._prepare(cloud, index, limit) for index, cloud in enumerate(clouds)]
        rows_by_size = defaultdict(list)
        for row, cloud in enumerate(prepared):
            rows_by_size[len(cloud)].append(row)
        embeddings = np.empty((len(prepared), self.encoder.out_features), dtype=np.float32)
        for rows in rows_by_size.values():
            batch = np.stack([prepared[row] for row in rows])
            embeddings[rows] = extract_features(self.encoder, batch)
        return embeddings

    def _prepare(
        self, cloud: ArrayLike | torch.Tensor, index: int, limit: int
    ) -> NDArray[np.float32]:
        if isinstance(cloud, torch.Tensor):
            cloud = cloud.detach().cpu().double().numpy()
        xyz = np.asarray(cloud)
        if xyz.dtype.kind not in "fiu" or xyz.shape[1:] != (3,):
            raise PcsslError(
                f"Cloud {index} is {xyz.dtype} of shape {xyz.shape}, not numbers of shape (N, 3). "
                "Pass a (B, N, 3) array or a list of (N, 3) arrays; for one cloud, pass [cloud]."
            )
        if len(xyz) < self.encoder.min_points:
            raise PcsslError(
                f"Cloud {index} has {len(xyz)} points, and this encoder needs "
                f"{self.encoder.min_points} or more. Sample it more densely."
            )
        if not np.isfinite(xyz).all():
            raise PcsslError(f"Cloud {index} has NaN or infinite coordinates. Remove those points.")
        unit = to_unit_sphere(xyz.astype(np.float64))
        if len(unit) <= limit:
            return unit
        # Scans are often stored in sweep order, so the first points would be one corner.
        return unit[np.random.default_rng(0).choice(len(unit), limit, replace=False)]
