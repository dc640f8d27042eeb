"""Rows of names and numbers as CSV or NPZ, written as they come."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

from pcssl.files import replacing

_FORMULA_STARTS = ("=", "+", "-", "@")


def text_cell(text: str) -> str:
    """A quoted CSV field. An apostrophe keeps a spreadsheet from running it as a formula."""
    if text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r")):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"'


def number_cells(values: NDArray[np.float32]) -> str:
    """Nine digits give every float32 back exactly."""
    return ",".join(["%.9g"] * len(values)) % tuple(values.tolist())


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[str]]) -> int:
    """Write rows of the cells above, in UTF-8, and return how many there were."""
    count = 0
    with (
        replacing(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        file.write(",".join(n if n.isidentifier() else text_cell(n) for n in header) + "\n")
        for row in rows:
            file.write(",".join(row) + "\n")
            count += 1
    return count


def write_embeddings(
    path: Path, width: int, parts: Iterable[tuple[list[str], NDArray[np.float32]]]
) -> int:
    """Write names with their (B, `width`) embeddings as the suffix says, and return how many."""
    if path.suffix.lower() == ".csv":
        rows = (
            (text_cell(name), number_cells(row))
            for part in parts
            for name, row in zip(*part, strict=True)
        )
        return write_csv(path, ["name", *(f"e{n}" for n in range(width))], rows)
    names: list[str] = []
    # An array's header holds its length, so the rows wait on disk until that is known.
    with TemporaryFile(dir=path.parent) as waiting:
        for more, embeddings in parts:
            names += more
            waiting.write(embeddings.astype("<f4").tobytes())
        waiting.seek(0)
        with replacing(path) as scratch, ZipFile(scratch, "w") as archive:
            with archive.open("embeddings.npy", "w", force_zip64=True) as entry:
                header = {"descr": "<f4", "fortran_order": False, "shape": (len(names), width)}
                np.lib.format.write_array_header_1_0(entry, header)
                shutil.copyfileobj(waiting, entry, 1 << 20)
            with archive.open("names.npy", "w", force_zip64=True) as entry:
                np.save(entry, np.array(names, dtype=str))
    return len(names)
