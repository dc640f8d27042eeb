"""Signals that ask a run to save and stop. Importing this does not import torch."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import NoReturn, Self

logger = logging.getLogger(__name__)

_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP")]
# A wrapper such as `timeout` or `uv run` may deliver one Ctrl-C twice.
_ECHO_SECONDS = 0.5


class Stopped(KeyboardInterrupt):
    """A signal ended the run. Like Ctrl-C, it passes `except Exception`, so a script ends too.

    Attributes:
        signal: the one that came.
        folder: the run to resume; None if the signal came before the run had begun.
    """

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.signal = signal.Signals(number)
        self.folder: Path | None = None

    def __str__(self) -> str:
        return f"Stopped by {self.signal.name}."


class StopRequest:
    """While entered on the main thread, a signal raises Stopped, unless the run defers it.

    Attributes:
        number: the first signal that came, or 0.
    """

    def __init__(self) -> None:
        self.number = 0
        self._deferred = self._stopping = False
        self._since = 0.0

    def __enter__(self) -> Self:
        on_main = threading.current_thread() is threading.main_thread()
        handlers = {each: signal.getsignal(each) for each in _SIGNALS if on_main}
        # What nohup ignores stays ignored, and a handler from outside Python cannot be put back.
        self._outer = {s: h for s, h in handlers.items() if h not in (signal.SIG_IGN, None)}
        for each in self._outer:
            signal.signal(each, self._receive)
        return self

    def __exit__(self, *exception: object) -> None:
        for each, handler in self._outer.items():
            signal.signal(each, handler)

    @contextmanager
    def deferred(self, deferred: bool = True) -> Iterator[None]:
        """Inside, a signal only sets `number`; with False, it stops the run at once again."""
        outer = self._deferred
        try:
            self._defer(deferred)
            yield
        finally:
            self._deferred = outer
        self._defer(outer)

    def stop(self, number: int) -> NoReturn:
        """Launchers repeat their signals, which must not cut into the clean-up that follows."""
        self._stopping = True
        raise Stopped(number)

    def _defer(self, deferred: bool) -> None:
        self._deferred = deferred
        if self.number and not deferred:
            self.stop(self.number)

    def _receive(self, number: int, frame: object) -> None:
        if self.number:
            if number == signal.SIGINT and monotonic() - self._since > _ECHO_SECONDS:
                self.stop(number)
            return
        self.number, self._since = number, monotonic()
        if self._stopping:
            return
        if not self._deferred:
            self.stop(number)
        if number == signal.SIGINT:
            logger.info("Saving after this step. Press Ctrl-C again to stop without saving.")
