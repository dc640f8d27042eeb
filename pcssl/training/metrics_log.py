"""metrics.jsonl: one JSON object for each record, written as the run goes."""

import json
from pathlib import Path

from pcssl.training.loop import Callback, Record

FORMAT_VERSION = 1


class MetricsLog(Callback):
    def __init__(self, path: Path) -> None:
        self._path = path

    def on_record(self, record: Record) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"format_version": FORMAT_VERSION} | record) + "\n")
