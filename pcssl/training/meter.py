"""The measurements in a row of the log."""

from collections.abc import Mapping
from time import perf_counter
from typing import Any

from pcssl.evaluation.rank import effective_rank
from pcssl.training.callback import Record
from pcssl.training.step import Step


class Meter:
    """Averages the steps since the last record, without the time that the callbacks took."""

    def __init__(self, step: Step, batch_size: int) -> None:
        self._step, self._batch_size = step, batch_size
        self._steps_read = 0
        self._run_start = self._window_start = perf_counter()

    def start_window(self) -> None:
        self._window_start = perf_counter()

    def read(self, steps: int) -> Record:
        self._step.check()
        count, self._steps_read = steps - self._steps_read, steps
        means = {name: total / count for name, total in self._step.sums().items()}
        self._step.clear_sums()
        now = perf_counter()
        if self._step.embedding is not None:
            means["effective_rank"] = effective_rank(self._step.embedding)
        return means | {
            "clouds_per_second": count * self._batch_size / (now - self._window_start),
            "seconds": now - self._run_start,
        }

    def values(self) -> dict[str, Any]:
        now = perf_counter()
        return {
            "steps_read": self._steps_read,
            "seconds": now - self._run_start,
            "window_seconds": now - self._window_start,
        }

    def restore(self, values: Mapping[str, Any]) -> None:
        now = perf_counter()
        self._steps_read = values["steps_read"]
        self._run_start = now - values["seconds"]
        self._window_start = now - values["window_seconds"]
