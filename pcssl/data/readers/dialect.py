"""How a text file of points is written, as its first lines show."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass

from pcssl.data.readers.lines import is_number, quoted
from pcssl.data.readers.shape import UnreadableError

COMMENTS = ("#", "//", "%")
# These look like comments, but are cells that a spreadsheet could not compute.
ERROR_CELL = re.compile(r"#(N/A|(DIV/0|VALUE|REF|NUM|NULL)!|NAME\?)")
# What an empty row holds, as a spreadsheet saves it.
FILLER = ' \t\r\n,;|"\xa0'
# In the order of their use; None is any run of spaces and tabs.
_DELIMITERS = (";", "|", ",", None, "\t")
_INSPECTED_ROWS = 20
_ROW_NUMBERS = ("id", "index", "no", "nr", "n", "point", "time", "t")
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
    """What it takes to read the rows.

    Attributes:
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
    """From a file's first lines, among which must be its first point."""
    for number, line in enumerate(head):
        if ERROR_CELL.match(line):
            raise _not_a_point(line, number)
    lines = [(number, line) for number, line in enumerate(head) if is_content(line)]
    count = None
    for place, (number, line) in enumerate(lines):
        for delimiter in (each for each in _DELIMITERS if _values(split(line, each)) >= 3):
            rows = [split(row, delimiter) for _, row in lines[place : place + _INSPECTED_ROWS]]
            if _is_title(rows):
                break
            if _is_numbered_header(rows):
                names = ["index"] * (not rows[0][0]) + ["x", "y", "z"]
                names += [str(column + 1) for column in range(len(names), len(rows[0]))]
                return _dialect(rows[1:], delimiter, number + 1, tuple(names), count)
            for above, text in lines[:place]:
                if _is_damaged_row(split(text, delimiter), rows[0]):
                    raise _not_a_point(text, above)
            header = _header(head[:number], line, delimiter)
            return _dialect(rows, delimiter, number, header, count)
        cells = re.split(r"[\s;|]+|,", line.strip(FILLER))
        if len(cells) == 1 and cells[0].isdecimal():
            count = int(cells[0])
        elif is_value(cells[0]) and 2 * _values(cells) >= len(cells):
            raise _not_a_point(line, number)
    if any("\0" in line for line in head):
        raise UnreadableError("is not UTF-8 text. Save it as UTF-8.")
    raise UnreadableError(
        "has no rows of three or more numbers. If it is a table of labels, pass it as --labels."
    )


def is_content(line: str) -> bool:
    start = line.lstrip(FILLER)
    return bool(start) and not start.startswith(COMMENTS)


def _values(cells: Sequence[str]) -> int:
    return sum(map(is_value, cells))


def _not_a_point(line: str, number: int) -> UnreadableError:
    return UnreadableError(
        f"has {quoted(line)} on line {number + 1}, where a point needs three plain numbers: x, y "
        "and z. Correct that line, or add the missing column."
    )


def _is_title(rows: list[list[str]]) -> bool:
    """Whether the first row is words with numbers among them, and unlike the rows below."""
    first, last = rows[0], rows[-1]
    return first[0][:1].isalpha() and not is_value(first[0]) and len(first) != len(last)


def _is_damaged_row(cells: list[str], first_row: list[str]) -> bool:
    """Whether a line above the first point is too like one to be a title or a header."""
    fractions = [cell for cell in cells if is_value(cell) and not cell.isdigit()]
    return len(cells) - len(first_row) in (0, 1) and _values(cells) >= 2 and bool(fractions)


def _is_numbered_header(rows: list[list[str]]) -> bool:
    """Whether the first row is the 0, 1, 2 that pandas writes above unnamed columns."""
    cells = rows[0] if rows[0][0] else rows[0][1:]
    if len(rows) < 2 or cells != [str(number) for number in range(len(cells))]:
        return False
    return not rows[0][0] or not any(_is_whole(cell) for row in rows[1:] for cell in row[:3])


def _is_whole(cell: str) -> bool:
    return cell.lstrip("-").isdigit()


def _dialect(
    rows: list[list[str]],
    delimiter: str | None,
    first_row: int,
    names: tuple[str, ...] | None,
    count: int | None,
) -> Dialect:
    width = len(rows[0])
    words = tuple(n for n in range(width) if not any(_values(row[n : n + 1]) for row in rows))
    values = [cell for row in rows for cell in row if is_value(cell)]
    has_fraction_digits = any(re.match(r"0\d|-0$", cell) for cell in values)
    if (
        delimiter == ","
        and not names
        and width > 3
        and has_fraction_digits
        and all(map(_is_whole, values))
    ):
        raise UnreadableError(
            "seems to use commas both between values and for decimals. "
            "Save it with decimal points, or with semicolons between the values."
        )
    decimal_comma = any("," in cell for cell in values)
    return Dialect(delimiter, decimal_comma, first_row, width, names, words, count)


def _header(above: Sequence[str], row: str, delimiter: str | None) -> tuple[str, ...] | None:
    """The names of the columns of `row`, the first point, if a line above it has x, y and z."""
    cells = split(row, delimiter)
    widest = row.count(delimiter) + 1 if delimiter else len(cells)  # with empty cells at its end
    lines = [line.strip(" \r\n").lstrip("#/% ") for line in above if line.strip(FILLER)]
    for line in reversed(lines):
        bare = _UNIT.sub("", line)
        readings = [_names(split(bare, each)) for each in (delimiter, "\t", ",", ";", None)]
        readings = [names for names in readings if {"x", "y", "z"} <= set(names)]
        for names in readings:
            if len(cells) <= len(names) <= widest:
                if sum(name in ("x", "y", "z") for name in names) > 3:
                    raise UnreadableError(f"names an axis twice in {quoted(line)}. Rename one.")
                return names[: len(cells)]
        # A sentence may mention x, y and z, but only a header starts with one.
        if readings and readings[0][0] in ("x", "y", "z"):
            raise UnreadableError(
                f"has {len(readings[0])} names in its header {quoted(line)}, but {len(cells)} "
                f"values on line {len(above) + 1}. Correct the one that is wrong."
            )
    names = _names(split(_UNIT.sub("", lines[-1]), delimiter)) if lines else ()
    if len(names) == len(cells) and is_content(above[-1]):
        # Between spaces, the words of a title may be as many as the columns by chance.
        is_header = delimiter or "\t" in lines[-1] or names[0] in _ROW_NUMBERS
        if (is_header and _values(cells) > 3) or {"x", "y"} <= set(names):
            raise UnreadableError(f"has the columns {quoted(lines[-1])}. Name three x, y and z.")
    return None


def _names(cells: list[str]) -> tuple[str, ...]:
    names = [cell.lower().strip("'") for cell in cells]
    for place, name in enumerate(names):
        axis = match[1] if (match := _AXIS.fullmatch(name)) else _AXIS_NAMES.get(name)
        if axis and axis not in names:
            names[place] = axis
    return tuple(name or str(place + 1) for place, name in enumerate(names))
