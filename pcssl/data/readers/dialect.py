"""How a text file of points is written, as its first lines show."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass

from pcssl.data.readers.lines import is_number, quoted
from pcssl.data.readers.shape import UnreadableError

COMMENTS = ("#", "//", "%")
# What an empty row holds, as a spreadsheet saves it.
FILLER = ' \t\r\n,;|"\xa0'
# In the order of their use; None is any run of spaces and tabs.
_DELIMITERS = (";", "|", ",", None, "\t")
_UNIT = re.compile(r"\s*(\[[^\]]*\]|\([^)]*\))")
_AXIS = re.compile(
    r"(?:(?:pos|position|point|coord|coords)[ _.]?)?([xyz])"
    r"(?:[ _.-]?(?:m|cm|mm|ft|pos|coord|coordinate))?"
)
_AXIS_NAMES = {
    **dict.fromkeys(("easting", "east", "points:0", "points_0"), "x"),
    **dict.fromkeys(("northing", "north", "points:1", "points_1"), "y"),
    **dict.fromkeys(("elevation", "elev", "height", "altitude", "points:2", "points_2"), "z"),
}


@dataclass(frozen=True)
class Dialect:
    """Attributes:
    first_row: the number of lines above the first point.
    names: one for each column, if a header names x, y and z.
    text_columns: those that hold words, by position.
    count: the number of points that a count line claims.
    """

    delimiter: str | None
    decimal_comma: bool
    first_row: int
    width: int
    names: tuple[str, ...] | None
    text_columns: tuple[int, ...]
    count: int | None


def split(line: str, delimiter: str | None) -> list[str]:
    """A line's cells, without their quotes and without empty ones at the end."""
    line = line.partition("#")[0].rstrip(FILLER.replace('"', ""))
    if delimiter is None:
        return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+', line)]
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def is_value(cell: str) -> bool:
    return is_number(cell.replace(",", "."))


def find_dialect(head: Sequence[str]) -> Dialect:
    rows = [(n, line) for n, line in enumerate(head) if line.strip(FILLER)]
    rows = [(n, line) for n, line in rows if not line.lstrip(FILLER).startswith(COMMENTS)]
    count = None
    for place, (number, line) in enumerate(rows):
        for delimiter in _DELIMITERS:
            if sum(map(is_value, split(line, delimiter))) >= 3:
                below = [split(row, delimiter) for _, row in rows[place : place + 30]]
                if _is_title(below):
                    break
                if _is_numbered_header(below):
                    names = ["index"] * (not below[0][0]) + ["x", "y", "z"]
                    names += [str(n + 1) for n in range(len(names), len(below[0]))]
                    return _dialect([" ".join(names)], below[1:], delimiter, number + 1, count)
                return _dialect(head[:number], below, delimiter, number, count)
        else:
            cells = re.split(r"[\s;|]+|,", line.strip(FILLER))
            if len(cells) == 1 and cells[0].isdecimal():
                count = int(cells[0])
            elif is_value(cells[0]) and 2 * sum(map(is_value, cells)) >= len(cells):
                raise UnreadableError(
                    f"has {quoted(line)} on line {number + 1}, where a point needs three "
                    "numbers: x, y and z. Correct that line, or add the missing column."
                )
    if any("\0" in line for line in head):
        raise UnreadableError("is not UTF-8 text. Save it as UTF-8.")
    raise UnreadableError(
        "has no rows of three or more numbers. If it is a table of labels, pass it as --labels."
    )


def _is_title(rows: list[list[str]]) -> bool:
    """Whether the first row is words with numbers among them, above rows that start with one."""
    return (
        len(rows) > 1
        and rows[0][0][:1].isalpha()
        and not is_value(rows[0][0])
        and all(row and is_value(row[0]) for row in rows[2:] or rows[1:])
        and len(rows[0]) != len(rows[-1])
    )


def _is_numbered_header(rows: list[list[str]]) -> bool:
    """Whether the first row is the 0, 1, 2 that pandas writes above unnamed columns."""
    cells = rows[0] if rows[0][0] else rows[0][1:]
    if len(rows) < 2 or cells != [str(number) for number in range(len(cells))]:
        return False
    return not rows[0][0] or not any(
        cell.lstrip("-").isdigit() for row in rows[1:] for cell in row[:3]
    )


def _dialect(
    above: Sequence[str],
    rows: list[list[str]],
    delimiter: str | None,
    first_row: int,
    count: int | None,
) -> Dialect:
    first = rows[0]
    words = tuple(
        place
        for place in range(len(first))
        if not any(place < len(row) and is_value(row[place]) for row in rows)
    )
    values = [cell for row in rows for cell in row if is_value(cell)]
    names = _header(above, delimiter, len(first), len(first) - len(words))
    whole = all(cell.lstrip("-").isdigit() for cell in values)
    if (
        delimiter == ","
        and whole
        and not names
        and len(first) > 3
        and any(re.match(r"0\d|-0$", cell) for cell in values)
    ):
        raise UnreadableError(
            "seems to use commas both between values and for decimals. "
            "Save it with decimal points, or with semicolons between the values."
        )
    decimal_comma = any("," in cell for cell in values)
    return Dialect(delimiter, decimal_comma, first_row, len(first), names, words, count)


def _header(
    above: Sequence[str], delimiter: str | None, width: int, numeric: int
) -> tuple[str, ...] | None:
    lines = [
        _UNIT.sub("", line.strip(" \r\n").lstrip("#/% ")) for line in above if line.strip(FILLER)
    ]
    for line in reversed(lines):
        readings = [_names(split(line, each)) for each in (delimiter, "\t", ",", ";", None)]
        readings = [names for names in readings if {"x", "y", "z"} <= set(names)]
        for names in readings:
            if len(names) == width:
                return names
        # A sentence may mention x, y and z; a header has them among its first columns.
        if readings and readings[0][0] in ("x", "y", "z"):
            raise UnreadableError(
                f"has {len(readings[0])} names in its header {quoted(line)}, but {width} values "
                f"on line {len(above) + 1}. Correct the one that is wrong."
            )
    named = [line for line in lines[-1:] if len(split(line, delimiter)) == width]
    if named and delimiter and numeric > 3:
        raise UnreadableError(f"has the columns {quoted(named[0])}. Name three of them x, y and z.")
    return None


def _names(cells: list[str]) -> tuple[str, ...]:
    names = [cell.lower().strip("'") for cell in cells]
    for place, name in enumerate(names):
        axis = match[1] if (match := _AXIS.fullmatch(name)) else _AXIS_NAMES.get(name)
        if axis and axis not in names:
            names[place] = axis
    return tuple(name or str(place + 1) for place, name in enumerate(names))
