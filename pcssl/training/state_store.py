"""A run's two newest states on disk, written while the training goes on."""

import logging
import os
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from time import thread_time
from zlib import crc32

from pcssl.errors import PcsslError
from pcssl.files import replacing
from pcssl.training.state import FORMAT_VERSION, State, encode, format_of
from pcssl.training.state_files import find_states, state_name

logger = logging.getLogger(__name__)


class StateStore:
    """The states in `folder`. None reaches the disk before the rows of `log` that precede it.

    Attributes:
        steps: those of the newest state that is known to be whole, if there is one.
        cpu_seconds: what the writing has taken from the processor.
    """

    def __init__(self, folder: Path, log: Path) -> None:
        self._folder, self._log = folder, log
        self._writer = ThreadPoolExecutor(1, "pcssl-state")
        self._writing: Future[None] | None = None
        self._newest: Path | None = None
        self.steps: int | None = None
        self.cpu_seconds = 0.0

    def read_newest(self) -> bytes | None:
        """The newest state that is whole, or None if no state was saved."""
        damaged: list[Path] = []
        for steps, path in find_states(self._folder):
            content = path.read_bytes()
            if (version := format_of(content)) not in (None, FORMAT_VERSION):
                raise PcsslError(
                    f"{path} has state format {version}, and this pcssl reads format "
                    f"{FORMAT_VERSION}. Upgrade pcssl."
                )
            if path.name == state_name(steps, crc32(content)):
                for each in damaged:
                    logger.warning(
                        f"Warning: {each} is damaged, so the run goes on from the state before "
                        f"it, of step {steps:,}. The result is the same."
                    )
                    each.unlink()
                self._newest, self.steps = path, steps
                return content
            damaged.append(path)
        if damaged:
            raise PcsslError(
                f"Every saved state in {self._folder} is damaged: "
                f"{', '.join(each.name for each in damaged)}. Restore one from a backup, or pass "
                "--force in place of --resume to start again."
            )
        return None

    def save(self, state: State) -> None:
        """Start to write `state`, a copy, once the one before it is written."""
        self.wait()
        self._writing = self._writer.submit(self._write, state)

    @property
    def has_failed(self) -> bool:
        return bool(self._writing and self._writing.done() and self._writing.exception())

    def wait(self) -> None:
        """Raise the error of the last write, if it has one."""
        if self._writing:
            self._writing.result()

    def close(self) -> None:
        """Let a write that has started end."""
        self._writer.shutdown()

    def _write(self, state: State) -> None:
        pieces, checksum = encode(state), 0
        for piece in pieces:
            checksum = crc32(piece, checksum)
        path = self._folder / state_name(state.steps, checksum)
        with self._log.open("ab") as log:
            os.fsync(log.fileno())
        with replacing(path) as scratch, scratch.open("wb") as file:
            file.writelines(pieces)
        kept, self._newest, self.steps = {path, self._newest}, path, state.steps
        for _, older in find_states(self._folder):
            if older not in kept:
                older.unlink()
        self.cpu_seconds = thread_time()
