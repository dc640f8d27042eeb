"""Reading a table of file names, labels, splits and groups from CSV, TSV or XLSX."""

import csv
import re
import unicodedata
from collections.abc import Iterator
from io import StringIO
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

from pcssl.data.catalog import SPLIT_SPELLINGS
from pcssl.data.readers import SUFFIXES
from pcssl.errors import PcsslError
from pcssl.extras import require_extra
from pcssl.files import read_text

# Each column's names without spaces and punctuation, the best first.
_COLUMNS = {
    "file": (
        "file filename filepath path files filenames fullpath "
        "shape model mesh scan cloud name id part partnumber"
    ),
    "label": "label labels class classname classlabel category labelname type target",
    "split": "split set subset partition",
    "group": "group groups groupid groupname",
}
_NO_VALUE = ("", "na", "n/a", "#n/a", "nan", "null", "-", "?", "unlabelled", "unlabeled")
_DELIMITERS = "\t;,|"
_HEAD_ROWS = 50
MOST_BYTES = 1 << 30
_FORM = "It needs a header row with the columns file and label, and optionally split and group."

Cells = list[tuple[int, list[str]]]


class Row(NamedTuple):
    """A value that the table does not give is ""."""

    number: int
    file: str
    label: str
    split: str
    group: str


class LabelTable(NamedTuple):
    rows: list[Row]
    has_labels: bool


def read_label_table(path: Path) -> LabelTable:
    if not path.is_file():
        raise PcsslError(f"The table {path} does not exist or is no file. Check --labels.")
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise PcsslError(f"{path} is in a format that pcssl does not read. Save it as XLSX or CSV.")
    _require_small(path, path.stat().st_size)
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    readings = list(_sheets(path) if is_workbook else _delimited(path))
    headed = [each for cells in readings if (each := _below_header(path, cells))]
    if is_workbook and len(headed) > 1:
        raise PcsslError(f"{path} has {len(headed)} sheets of labels. Save the one to use alone.")
    # With no header to show the delimiter, it is the one that the most rows have.
    readings.sort(key=lambda cells: -sum(len(row) > 1 for _, row in cells))
    found = headed or [each for cells in readings if (each := _without_header(cells))]
    if not found:
        start = next((", ".join(row) for cells in readings for _, row in cells[:1]), "nothing")
        raise PcsslError(f"{path} starts with {start[:80]!r}. {_FORM}")
    places, width, cells = found[0]
    rows = [
        _row(path, number, row, places, None if is_workbook else width) for number, row in cells
    ]
    if not rows:
        raise PcsslError(f"{path} has no rows below its header. Add a row for each labelled file.")
    return LabelTable(rows, "label" in places)


def _require_small(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise PcsslError(f"{path} holds more than {MOST_BYTES >> 30} GiB. Is it a table of labels?")


def _delimited(path: Path) -> Iterator[Cells]:
    """The rows by each delimiter that the first lines have."""
    text = read_text(path)
    for delimiter in (each for each in _DELIMITERS if each in text[:10_000]):
        reader = csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            yield _filled([(reader.line_num, row) for row in reader])
        except csv.Error as error:
            raise PcsslError(f"{path} is damaged near row {reader.line_num}: {error}.") from error


def _sheets(path: Path) -> Iterator[Cells]:
    openpyxl = require_extra("openpyxl", "xlsx", f"Reading {path}")
    try:
        with ZipFile(path) as archive:
            _require_small(path, sum(member.file_size for member in archive.infolist()))
        with path.open("rb") as file:
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs write wrong ones
                rows = enumerate(sheet.iter_rows(values_only=True), 1)
                yield _filled([(n, ["" if v is None else str(v) for v in row]) for n, row in rows])
    except PcsslError:
        raise
    except Exception as error:
        raise PcsslError(
            f"{path} is damaged or is no XLSX file ({error}). Save it again."
        ) from error


def _filled(cells: Cells) -> Cells:
    tidy = (
        (n, [unicodedata.normalize("NFC", cell).strip("\0").strip() for cell in row])
        for n, row in cells
    )
    return [(number, row) for number, row in tidy if any(row)]


def _below_header(path: Path, cells: Cells) -> tuple[dict[str, int], int, Cells] | None:
    for place, (number, row) in enumerate(cells[:_HEAD_ROWS]):
        names = [re.sub(r"\(.*\)|[\W_]", "", cell.lower()) for cell in row]
        places = {}
        for column, choices in _COLUMNS.items():
            if name := next((name for name in choices.split() if name in names), None):
                places[column] = names.index(name)
        if "file" in places and len(places) > 1:
            for twice in (names[at] for at in places.values() if names.count(names[at]) > 1):
                raise PcsslError(f"Row {number} of {path} has two columns '{twice}'. Remove one.")
            body = [
                (n, each) for n, each in cells[place + 1 :] if each != row and not _is_comment(each)
            ]
            return places, len(row), body
    return None


def _without_header(cells: Cells) -> tuple[dict[str, int], int, Cells] | None:
    """Rows that start with a file's name, and have their columns in the documented order."""
    body = [(number, row) for number, row in cells if not _is_comment(row)]
    first = body[0][1] if body else []
    if not (2 <= len(first) <= 4 and (len(first) == 2 or first[0].lower().endswith(SUFFIXES))):
        return None
    # Two columns under a header of unknown names: the header will match no file, and be reported.
    return dict(zip(_COLUMNS, range(len(first)), strict=False)), len(first), body


def _is_comment(row: list[str]) -> bool:
    return (
        row[0].startswith("#")
        and not row[0].lower().endswith(SUFFIXES)
        and (not any(row[1:]) or row[0].startswith("# "))
    )


def _row(
    path: Path, number: int, cells: list[str], places: dict[str, int], width: int | None
) -> Row:
    where = f"Row {number} of {path}"
    if any("\n" in cells[at] for at in places.values() if at < len(cells)):
        raise PcsslError(
            f"{where} ends a cell of several lines. Close its quotes, or join the lines."
        )
    if width is not None and any(cells[width:]):
        raise PcsslError(
            f"{where} has {len(cells)} cells, and the first row has {width}. "
            "Put quotes round a name or label that holds the separator."
        )
    values = {column: cells[at] if at < len(cells) else "" for column, at in places.items()}
    # pandas and spreadsheets write 3 as 3.0 in a column with gaps.
    values = {column: re.sub(r"^(-?\d+)[.,]0+$", r"\1", text) for column, text in values.items()}
    label, split, group = (
        "" if values.get(column, "").lower() in _NO_VALUE else " ".join(values[column].split())
        for column in ("label", "split", "group")
    )
    if split and split.lower() not in SPLIT_SPELLINGS:
        raise PcsslError(f"{where} has the split {split!r}. Write train, validation or test.")
    return Row(number, values["file"], label, SPLIT_SPELLINGS.get(split.lower(), ""), group)
