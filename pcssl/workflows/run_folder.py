"""The folder that a run writes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from secrets import token_hex
from typing import Any

from filelock import FileLock, Timeout

from pcssl.data.clouds import Skipped
from pcssl.errors import PcsslError
from pcssl.files import read_text, replacing
from pcssl.model.description import MODEL_FILE, find_model_file
from pcssl.training.state_files import find_states

RUNS = Path("runs")
# Tells a run's config.toml from a user's file of that name.
_FIRST_LINE = "# Written by pcssl. Pass this file to --recipe to repeat the run.\n"


def fresh_path(label: str) -> Path:
    """Under ./runs. The jobs of an array start in the same second, so the time is not enough."""
    return RUNS / f"{label}-{datetime.now():%Y%m%d-%H%M%S}-{token_hex(4)}"


@dataclass(frozen=True)
class RunFolder:
    """Where a run goes. Its `folds` are runs within it, which it begins and ends with."""

    path: Path
    folds: tuple["RunFolder", ...] = ()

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
    def last_good(self) -> Path:
        return self.path / "last-good.safetensors"

    @property
    def skipped(self) -> Path:
        return self.path / "skipped.json"

    @property
    def scores(self) -> Path:
        return self.path / "scores.json"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @property
    def states(self) -> Path:
        return self.path / "resume"

    @property
    def identity(self) -> Path:
        return self.states / "identity.json"

    @property
    def is_finished(self) -> bool:
        return self.model.exists() or self.scores.exists()

    @property
    def has_progress(self) -> bool:
        """Whether starting again would lose anything."""
        logged = self.metrics.exists() and self.metrics.stat().st_size > 0
        saved = any(steps for steps, _ in find_states(self.states))
        return self.is_finished or logged or saved or any(f.has_progress for f in self.folds)

    def holds_run(self) -> bool:
        try:
            return read_text(self.config).startswith(_FIRST_LINE)
        except PcsslError:
            return False

    def check(self, force: bool, resume: bool, init: str | None) -> None:
        """Refuse a place that is in use, or where a run from `init` would harm anything unasked."""
        for model in (self.model, self.last_good):
            if init and find_model_file(init).resolve() == model.resolve():
                raise PcsslError(
                    f"This run would replace {model}, the model that it starts from. "
                    "Pass --out a new folder."
                )
        if self._lock_file.exists():
            with self.locked():
                pass
        self.check_content(force, resume)
        for fold in self.folds:
            fold.check(force, resume, init)

    def check_content(self, force: bool, resume: bool) -> None:
        if not self.path.exists():
            return
        if not self.path.is_dir():
            raise PcsslError(f"{self.path} is a file. Pass --out a new folder.")
        if self.holds_run():
            if not (force or resume):
                raise PcsslError(
                    f"{self.path} already holds a run. Pass --resume to go on with it, --out a "
                    "new folder, or --force to replace that run."
                )
            return
        for file in (file for file in (self.config, *self._results) if file.exists()):
            raise PcsslError(
                f"{file} exists and is not part of a pcssl run, so even --force will not "
                "replace it. Pass --out a new folder."
            )
        # A run that was killed as it began may have left these.
        if not force and set(self.path.iterdir()) - {self.states, *self._scratch_files()}:
            raise PcsslError(
                f"{self.path} already exists. Pass --out a new folder, or --force to write into it."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder and keep other runs out. The lock ends with its process."""
        lock = FileLock(self._lock_file, timeout=0)
        try:
            self.states.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise PcsslError(
                f"Another run is writing to {self.path}. Wait for it or stop it, or pass --out "
                "another folder."
            ) from None
        except OSError as error:
            raise PcsslError(
                f"Cannot write to {self.path}: {error.strerror}. Pass --out another folder."
            ) from error
        try:
            yield
        finally:
            lock.release()

    def clear(self) -> None:
        """Remove an earlier run's results. Its identity goes last, as it guards the others."""
        for fold in self.folds:
            if fold.holds_run():
                fold.clear()
        for file in self._results:
            file.unlink(missing_ok=True)
        self.clear_states()
        self.clear_events()
        self.identity.unlink(missing_ok=True)

    def clear_states(self) -> None:
        for _, state in find_states(self.states):
            state.unlink()
        self.last_good.unlink(missing_ok=True)

    def clear_events(self) -> None:
        for events in self.tensorboard.glob("events.out.tfevents.*"):
            events.unlink()

    def clear_scratch(self) -> None:
        for file in self._scratch_files():
            file.unlink()

    def write_config(self, text: str) -> None:
        _write(self.config, _FIRST_LINE + text)

    def write_identity(self, fields: Mapping[str, Any]) -> None:
        _write(self.identity, json.dumps(fields, indent=1))

    def write_skipped(self, skipped: Sequence[Skipped]) -> None:
        if skipped:
            listing = {"format_version": 1, "skipped": [each._asdict() for each in skipped]}
            _write(self.skipped, json.dumps(listing, indent=1))

    def write_scores(self, fields: Mapping[str, Any]) -> None:
        """Those of a finished run that is resumed are left as they are."""
        if not self.scores.exists():
            _write(self.scores, json.dumps({"format_version": 1, **fields}) + "\n")

    @property
    def _lock_file(self) -> Path:
        return self.states / "lock"

    @property
    def _results(self) -> tuple[Path, ...]:
        return self.scores, self.model, self.last_good, self.metrics, self.skipped

    def _scratch_files(self) -> list[Path]:
        """What `replacing` leaves of this folder's files when its process is killed."""
        files = self.config, *self._results, self.identity, self.states / "step-*"
        return [each for file in files for each in file.parent.glob(f".{file.name}.*.part")]


def _write(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
