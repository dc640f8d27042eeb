"""The one data set type. S is the number of clouds, P the number of points in each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pcssl.errors import PcsslError

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Clouds:
    """The clouds of one split, with y up.

    Attributes:
        xyz: (S, P, 3) finite coordinates.
        labels: (S,) class of each cloud, or None.
        point_fields: named per-point labels or features, each (S, P, ...).
    """

    xyz: NDArray[np.float32]
    labels: Indices | None = None
    point_fields: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.xyz)

    @property
    def points(self) -> int:
        """The number of points stored for each cloud."""
        return int(self.xyz.shape[1])

    def select(self, indices: Indices) -> Self:
        """Return the clouds at `indices`, with their labels and fields."""
        return type(self)(
            xyz=self.xyz[indices],
            labels=None if self.labels is None else self.labels[indices],
            point_fields={name: values[indices] for name, values in self.point_fields.items()},
        )


@dataclass(frozen=True)
class DataSet:
    """Named splits, each read only on request, so that training cannot touch a test split."""

    name: str
    class_names: tuple[str, ...]
    readers: Mapping[str, Callable[[], Clouds]]

    def read(self, split: str) -> Clouds:
        """Read and check one split."""
        if split not in self.readers:
            cure = " Use --split validation to score on held-out training clouds."
            raise PcsslError(
                f"The data set '{self.name}' has no {split} split, only: "
                f"{', '.join(self.readers)}.{cure if split == 'test' else ''}"
            )
        return self.readers[split]()
