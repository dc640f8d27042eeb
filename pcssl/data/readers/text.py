"""Points as rows of text: XYZ, PTS, TXT and CSV."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from pcssl.data.readers.dialect import (
    COMMENTS,
    ERROR_CELL,
    FILLER,
    Dialect,
    find_dialect,
    is_value,
    split,
)
from pcssl.data.readers.lines import DECODING, is_number, quoted, surplus
from pcssl.data.readers.shape import Shape, UnreadableError, cut_short, from_columns, from_table

_HEAD_LINES = 500
# How the tables of embed, predict and search start.
_RESULT_HEADERS = ("name,e0,", "name,label,probability,", "query,rank,name,score")
_ROW_END = FILLER.replace('"', "")


class _Rows:
    """The lines that hold points, made fit for NumPy. It keeps its place, for messages."""

    def __init__(self, lines: Iterable[str], dialect: Dialect) -> None:
        self.lines, self.dialect = lines, dialect
        self.number, self.line, self.claimed = 0, "", dialect.count
        # Decimal commas between commas are in quotes, and such rows are joined anew.
        clashes = dialect.decimal_comma and dialect.delimiter == ","
        self.delimiter = ";" if clashes else dialect.delimiter

    def __iter__(self) -> Iterator[str]:
        dialect, rows = self.dialect, 0
        always_rewritten = dialect.decimal_comma and (
            dialect.text_columns or dialect.delimiter == ","
        )
        below_header = islice(self.lines, dialect.first_row, None)
        for self.number, self.line in enumerate(below_header, dialect.first_row + 1):
            row = self.line.partition("#")[0].rstrip(_ROW_END)
            start = row.lstrip(FILLER)
            if not start or start.startswith(COMMENTS):
                if ERROR_CELL.match(self.line):
                    raise self.fault("starts with a spreadsheet's error")
                continue
            if rows == self.claimed and start.isdecimal():
                self.claimed += int(start)  # a PTS file counts each of its scans
                continue
            if '"' in row or always_rewritten:
                row = self._numbers_only(row)
            if dialect.decimal_comma and "." in row:
                raise self.fault(
                    "has a decimal point or a thousands separator, in a file with commas in its "
                    "numbers",
                    "Write every number one way, without thousands separators",
                )
            rows += 1
            yield row.replace(",", ".") if dialect.decimal_comma else row

    def _numbers_only(self, row: str) -> str:
        """Without quotes, and with a zero for each word."""
        dialect = self.dialect
        cells = split(row, dialect.delimiter)
        cells = ["0" if place in dialect.text_columns else cell for place, cell in enumerate(cells)]
        return (self.delimiter or " ").join(cells)

    def explain(self) -> UnreadableError:
        cells = split(self.line, self.dialect.delimiter)
        if len(cells) != self.dialect.width:
            return self.fault(
                f"has {len(cells)} values, and the first row has {self.dialect.width}"
            )
        fits = is_value if self.dialect.decimal_comma else is_number
        values = (cell for n, cell in enumerate(cells) if n not in self.dialect.text_columns)
        culprit = next((cell for cell in values if not fits(cell)), self.line)
        return self.fault(f"has {quoted(culprit)} where a number belongs")

    def fault(self, cause: str, cure: str = "Correct or remove that line") -> UnreadableError:
        return UnreadableError(
            f"has a bad row: line {self.number}, {quoted(self.line)}, {cause}. {cure}."
        )


def read_text_points(path: Path) -> Shape:
    with path.open(**DECODING) as file:
        head = list(islice(file, _HEAD_LINES))
        if head and head[0].startswith(_RESULT_HEADERS):
            raise UnreadableError("holds results, not a shape. Move it out of the data.")
        dialect = find_dialect(head)
        rows = _Rows(chain(head, file), dialect)
        skip_words: Any = dict.fromkeys(dialect.text_columns, lambda _: 0.0)
        try:
            table = np.loadtxt(
                rows, delimiter=rows.delimiter, converters=skip_words or None, ndmin=2
            )
        except ValueError as error:
            raise rows.explain() from error
    claimed = len(table) if rows.claimed is None else rows.claimed
    if len(table) < claimed:
        raise cut_short(claimed, "points", len(table))

    numeric = [place for place in range(dialect.width) if place not in dialect.text_columns]
    if dialect.names:
        shape = from_columns({dialect.names[place]: table[:, place] for place in numeric})
    else:
        first = table[:, numeric[0]]
        if (
            len(numeric) > 3
            and len(table) > 4
            and first[0] % 1 == 0
            and (np.diff(first) == 1).all()
        ):
            raise UnreadableError(
                "has a first column that counts the rows, so it is not clear which are x, y and "
                "z. Add a header line, such as: id x y z"
            )
        shape = from_table(table[:, numeric] if dialect.text_columns else table)
        if path.suffix.lower() == ".pts" and rows.claimed is not None and len(numeric) == 7:
            names = ("intensity", "red", "green", "blue")
            shape = replace(shape, columns=dict(zip(names, shape.columns.values(), strict=True)))
    return replace(shape, warnings=surplus(len(table), claimed))
