"""metrics.jsonl: one JSON object for each record, written as the run goes."""

import json
from collections.abc import Iterator
from pathlib import Path

from pcssl.training.callback import Callback, Record
from pcssl.training.state import State

FORMAT_VERSION = 1


class MetricsLog(Callback):
    def __init__(self, path: Path) -> None:
        self._path = path

    def start_from(self, state: State) -> None:
        """Cut off the rows that the run will write again. This works on a full disk too."""
        kept = (end for end, record in _rows(self._path) if record["step"] < state.steps)
        with self._path.open("ab") as file:
            file.truncate(max(kept, default=0))

    def on_record(self, record: Record) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"format_version": FORMAT_VERSION} | record) + "\n")


def read_records(path: Path) -> list[Record]:
    return [record for _, record in _rows(path)]


def _rows(path: Path) -> Iterator[tuple[int, Record]]:
    """Each whole row with the offset of its end. A killed run may leave half a row last."""
    end = 0
    for line in path.read_bytes().splitlines(keepends=True) if path.exists() else ():
        end += len(line)
        try:
            record = json.loads(line)
        except ValueError:
            continue
        if line.endswith(b"\n") and isinstance(record, dict) and "step" in record:
            record.pop("format_version", None)
            yield end, record
