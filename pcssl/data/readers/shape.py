"""What every reader returns, and what the readers share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Columns = Mapping[str, NDArray[Any]]
Triangles = NDArray[np.int64]

# For one file, once decompressed. A scan of 400 million points is below it.
MOST_BYTES = 16 << 30


class UnreadableError(Exception):
    """Why a file cannot be used, in words that follow its name: "is empty."."""


@dataclass(frozen=True)
class Shape:
    """One cloud or mesh, in the file's own units and axes.

    Attributes:
        xyz: (N, 3) points or vertices.
        columns: the other (N,) values of each, by lower-case name or by number from 1.
        triangles: (T, 3) vertex numbers, or None for a cloud.
        label: the class number that a file of several clouds gives this one, or -1.
        warnings: what was odd about a file that could be read, in words that follow its name.
        finite: which of the file's points these are, if some were dropped.
    """

    xyz: NDArray[np.float64]
    columns: Columns = field(default_factory=dict)
    triangles: Triangles | None = None
    label: int = -1
    warnings: tuple[str, ...] = ()
    finite: NDArray[np.bool_] | None = None


def from_columns(named: Columns, triangles: Triangles | None = None) -> Shape:
    """A shape from columns among which are x, y and z, in any letter case."""
    columns = {name.lower(): values for name, values in named.items()}
    if not {"x", "y", "z"} <= columns.keys():
        raise UnreadableError(f"has no x, y and z, only: {', '.join(named) or 'nothing'}.")
    xyz = np.empty((len(columns["x"]), 3))
    for axis, name in enumerate("xyz"):
        xyz[:, axis] = columns.pop(name)
    return Shape(xyz, columns, triangles)


def from_table(table: NDArray[Any]) -> Shape:
    """A shape from an (N, 3 or more) array whose columns have no names."""
    others = {str(number + 1): table[:, number] for number in range(3, table.shape[1])}
    return Shape(table[:, :3].astype(np.float64, copy=False), others)


def cut_short(claimed: int, what: str, held: int | None = None) -> UnreadableError:
    found = "fewer" if held is None else f"{held:,}"
    return UnreadableError(
        f"is cut short: its header claims {claimed:,} {what}, but it holds {found}. "
        "Copy or export it again."
    )


def require_within_limit(size: int) -> None:
    if size > MOST_BYTES:
        raise UnreadableError(
            f"holds or claims {size / 2**30:,.0f} GiB, and the limit for one file is "
            f"{MOST_BYTES >> 30} GiB. Split it or thin it."
        )
