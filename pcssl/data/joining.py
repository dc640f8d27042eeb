"""Two sets of clouds as one, without copying either."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcssl.data.clouds import Clouds, Indices
from pcssl.data.rows import Array, Rows


def joined(first: Clouds, second: Clouds) -> Clouds:
    """The clouds of both, with the fields of `first` and the points of the smaller."""
    points = min(first.points, second.points)
    first, second = first.first_points(points), second.first_points(points)

    def join(name: str, start: Array) -> Array:
        end = second.xyz if name == "xyz" else second.point_fields[name]

        def fetch(rows: Indices) -> NDArray[Any]:
            values, early = np.empty((len(rows), *start.shape[1:]), start.dtype), rows < len(start)
            values[early], values[~early] = start[rows[early]], end[rows[~early] - len(start)]
            return values

        row_bytes = getattr(start, "row_bytes", start[:1].nbytes)
        return Rows(fetch, (len(start) + len(end), *start.shape[1:]), start.dtype, row_bytes)

    per_cloud = {
        name: np.concatenate([getattr(first, name), getattr(second, name)])
        for name in ("labels", "names", "groups", "facts")
        if getattr(first, name) is not None
    }
    return replace(first.with_arrays(join), **per_cloud)  # type: ignore[arg-type]
