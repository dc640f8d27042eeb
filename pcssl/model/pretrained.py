"""A trained encoder, with the preprocessing that goes with it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from os import PathLike

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from pcssl.data.options import DataOptions, channel_count
from pcssl.data.preprocessing import Preprocessing
from pcssl.data.single import encoder_input, naming, read_shape, shape_of_array
from pcssl.encoders.base import Encoder
from pcssl.errors import PcsslError
from pcssl.model.description import Description
from pcssl.model.inference import extract_features
from pcssl.model.network import Network

Cloud = str | PathLike[str] | ArrayLike | torch.Tensor

_HELD_CLOUDS = 1024


@dataclass(frozen=True, repr=False)
class Model:
    """What `pcssl.load` returns.

    Attributes:
        encoder: the trainable torch module, (B, N, C) -> (B, F). It does no preprocessing.
        description: the architecture, preprocessing, class names and origin.
        method_state: the weights of the pre-training heads.
        network: of a fine-tuned model, the encoder with its head. It gives `.logits`.
        seen: a key for each cloud and group whose labels it was trained on.
    """

    encoder: Encoder
    description: Description
    method_state: dict[str, torch.Tensor] = field(default_factory=dict)
    network: Network | None = None
    seen: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))

    def __repr__(self) -> str:
        about = self.description
        training = about.method.name if about.method else about.task
        return f"Model({about.encoder.name}, {training} on {about.origin.data})"

    def embed(
        self, clouds: Cloud | Iterable[Cloud], points: int | None = None, *, up: str | None = None
    ) -> NDArray[np.float32]:
        """Return (B, F) embeddings of files, of a (B, N, C) array or of (N, C) clouds.

        Each is sampled, centred, scaled and turned as the training data was. Its result does not
        depend on the other clouds.

        Args:
            clouds: paths or arrays. An array has xyz, then the channels of the model's features.
            points: the most to take of each; by default the model's own count.
            up: the clouds' up axis, if it is not that of the training data's files.
        """
        self.description.require_whole_shapes()
        limit = self.description.preprocessing.points if points is None else points
        if limit < self.encoder.min_points:
            raise PcsslError(f"points is {limit}; pass {self.encoder.min_points} or more.")
        changes = {"points": limit} | DataOptions.checked(up=up).model_dump(exclude_none=True)
        preprocessing = self.description.preprocessing.model_copy(update=changes)
        given = enumerate([clouds] if isinstance(clouds, str | PathLike) else clouds)  # type: ignore[arg-type]
        parts = [np.empty((0, self.encoder.out_features), dtype=np.float32)]
        while batch := [self._prepare(c, n, preprocessing) for n, c in islice(given, _HELD_CLOUDS)]:
            parts.append(self._encode(batch))
        return np.concatenate(parts)

    def _encode(self, prepared: list[NDArray[np.float32]]) -> NDArray[np.float32]:
        rows_by_size = defaultdict(list)
        for row, cloud in enumerate(prepared):
            rows_by_size[len(cloud)].append(row)
        embeddings = np.empty((len(prepared), self.encoder.out_features), dtype=np.float32)
        for rows in rows_by_size.values():
            batch = np.stack([prepared[row] for row in rows])
            embeddings[rows] = extract_features(self.encoder, batch)
        return embeddings

    def _prepare(
        self, cloud: Cloud, index: int, preprocessing: Preprocessing
    ) -> NDArray[np.float32]:
        if isinstance(cloud, str | PathLike):
            name, shape = str(cloud), read_shape(cloud)
        else:
            name = f"Cloud {index}"
            shape = shape_of_array(self._checked(cloud, name), preprocessing.features)
        with naming(name):
            return encoder_input(shape, preprocessing, self.encoder.min_points)

    def _checked(self, cloud: ArrayLike | torch.Tensor, name: str) -> NDArray[np.float64]:
        if isinstance(cloud, torch.Tensor):
            cloud = cloud.detach().cpu().double().numpy()
        table, features = np.asarray(cloud), self.description.preprocessing.features
        channels = channel_count(features)
        # A model of xyz alone passes over further columns, such as `read_points` gives.
        if not features and table.ndim == 2 and table.shape[1] <= len(table):
            table = table[:, :3]
        if table.dtype.kind not in "fiu" or table.shape[1:] != (channels,):
            raise PcsslError(
                f"{name} is {table.dtype} of shape {table.shape}, not numbers of shape "
                f"(N, {channels}): {', '.join(('xyz', *features))}. Pass a (B, N, {channels}) "
                "array, or a list of clouds or paths; for one cloud, pass [cloud]."
            )
        if len(table) < self.encoder.min_points:
            raise PcsslError(
                f"{name} has {len(table)} points, and this encoder needs "
                f"{self.encoder.min_points} or more. Sample it more densely."
            )
        if not np.isfinite(table).all():
            raise PcsslError(f"{name} has NaN or infinite coordinates. Remove those points.")
        return table.astype(np.float64)
