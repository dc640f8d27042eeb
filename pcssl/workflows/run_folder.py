"""The folder that a run writes."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, Self

from pcssl.data.clouds import Skipped
from pcssl.errors import PcsslError
from pcssl.files import read_text, replacing
from pcssl.model.description import MODEL_FILE, find_model_file

RUNS = Path("runs")
# Tells a run's config.toml from a user's file of that name.
_FIRST_LINE = "# Written by pcssl. Pass this file to --recipe to repeat the run.\n"


@dataclass(frozen=True)
class RunFolder:
    """Where a run will go. Nothing is written before `begin`."""

    path: Path
    force: bool = False

    @classmethod
    def fresh(cls, label: str) -> Self:
        """A folder under ./runs that does not exist yet."""
        stem = f"{label}-{datetime.now():%Y%m%d-%H%M%S}"
        paths = (RUNS / (stem if number == 1 else f"{stem}-{number}") for number in count(1))
        return cls(next(path for path in paths if not path.exists()))

    @classmethod
    def chosen(cls, out: str | Path | None, label: str, force: bool, init: str | None) -> Self:
        """The checked folder for a run that starts from the model `init`."""
        folder = cls.fresh(label) if out is None else cls(Path(out).expanduser(), force)
        if init and find_model_file(init).resolve() == folder.model.resolve():
            raise PcsslError(
                f"This run would replace {folder.model}, the model that it starts from. "
                "Pass --out a new folder."
            )
        folder.check()
        return folder

    @property
    def config(self) -> Path:
        return self.path / "config.toml"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def model(self) -> Path:
        return self.path / MODEL_FILE

    @property
    def skipped(self) -> Path:
        return self.path / "skipped.json"

    @property
    def scores(self) -> Path:
        return self.path / "scores.json"

    def write_scores(self, fields: Mapping[str, Any]) -> None:
        with replacing(self.scores) as scratch:
            scratch.write_text(json.dumps({"format_version": 1, **fields}) + "\n")

    def check(self) -> None:
        """Refuse a place where the run would harm anything but, when forced, an earlier run."""
        if not self.path.exists():
            return
        if not self.path.is_dir():
            raise PcsslError(f"{self.path} is a file. Pass --out a new folder.")
        files = self.config, self.metrics, self.model, self.skipped, self.scores
        taken = [file for file in files if file.exists()]
        if taken and not self._holds_run():
            raise PcsslError(
                f"{taken[0]} exists and is not part of a pcssl run, so even --force will not "
                "replace it. Pass --out a new folder."
            )
        if not self.force and any(self.path.iterdir()):
            cause, effect = (
                ("holds a run", "replace that run") if taken else ("exists", "write into it")
            )
            raise PcsslError(
                f"{self.path} already {cause}. Pass --out a new folder, or --force to {effect}."
            )

    def begin(self, config_text: str, skipped: Sequence[Skipped] = ()) -> None:
        """Create the folder, clear an earlier run's results and write what is known of this one."""
        self.check()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self.model.unlink(missing_ok=True)
            self.metrics.unlink(missing_ok=True)
            self.skipped.unlink(missing_ok=True)
            self.scores.unlink(missing_ok=True)
            with replacing(self.config) as scratch:
                scratch.write_text(_FIRST_LINE + config_text, encoding="utf-8")
            if skipped:
                listing = {"format_version": 1, "skipped": [each._asdict() for each in skipped]}
                self.skipped.write_text(json.dumps(listing, indent=1))
        except OSError as error:
            raise PcsslError(
                f"Cannot write to {self.path}: {error.strerror}. Pass --out another folder."
            ) from error

    def _holds_run(self) -> bool:
        try:
            return read_text(self.config).startswith(_FIRST_LINE)
        except PcsslError:
            return False
