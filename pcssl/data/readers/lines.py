"""Lines of numbers, as the text forms of the mesh formats have them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcssl.data.readers.shape import UnreadableError

# Only numbers are read from these files, so a comment in another encoding does no harm.
DECODING: dict[str, Any] = {"encoding": "utf-8-sig", "errors": "replace"}


def quoted(line: str) -> str:
    """A piece of a file, short and printable enough for a message."""
    text = line.strip()
    return repr(text if len(text) <= 60 else text[:57] + "...")


def numbers(
    lines: Sequence[str], what: str, columns: int | None = None, dtype: type = np.float64
) -> NDArray[Any]:
    """Parse one `what` from each line: its first `columns` values, or all if they are as many."""
    if not lines:
        return np.empty((0, columns or 3), dtype=dtype)
    wanted = None if columns is None else range(columns)
    try:
        return np.loadtxt(lines, dtype=dtype, usecols=wanted, ndmin=2)
    except ValueError as error:
        width = columns or len(lines[0].partition("#")[0].split())
        for number, line in enumerate(lines, 1):
            values = line.partition("#")[0].split()[:columns]
            if len(values) != width or not all(map(is_number, values)):
                raise UnreadableError(
                    f"has {quoted(line)} as {what} {number:,}, where {width} numbers belong. "
                    "Correct that line, or export the file again."
                ) from error
        raise


def counted_lists(
    lines: Sequence[str], what: str, skip: int = 0
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Parse lines of `skip` values, a count and that many integers. What follows is ignored."""
    if lines:
        size = int(lines[0].split()[skip])
        wanted = range(skip, skip + min(size, len(lines[0])) + 1)
        try:
            table = np.loadtxt(lines, dtype=np.int64, usecols=wanted, ndmin=2)
        except ValueError:
            pass  # the faces differ in size, or one is at fault
        else:
            if (table[:, 0] == size).all():
                return table[:, 0], table[:, 1:].ravel()
    sizes: list[int] = []
    entries: list[int] = []
    for number, line in enumerate(lines, 1):
        try:
            count, *values = line.split()[skip:]
            sizes.append(int(count))
            if not 0 <= sizes[-1] <= len(values):
                raise ValueError(count)
            entries.extend(map(int, values[: sizes[-1]]))
        except ValueError as error:
            raise UnreadableError(
                f"has {quoted(line)} as {what} {number:,}, where a count and that many vertex "
                "numbers belong. Correct that line, or export the file again."
            ) from error
    return np.array(sizes, dtype=np.int64), np.array(entries, dtype=np.int64)


def is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return text.isascii() and "_" not in text


def surplus(rows: int, claimed: int, what: str = "points") -> tuple[str, ...]:
    """The warning for a file that holds more rows than it says."""
    if rows <= claimed:
        return ()
    return (f"says it has {claimed:,} {what}, but has {rows:,}. All were read.",)
