"""The training loop."""

from collections.abc import Sequence
from math import isfinite
from time import perf_counter

import torch

from pcssl.errors import PcsslError
from pcssl.evaluation.rank import effective_rank
from pcssl.ops import backend_name, check_indices
from pcssl.training.plan import Plan
from pcssl.training.replay import Replay
from pcssl.training.step import Step
from pcssl.training.task import Task

# One row of the log.
Record = dict[str, float]


class Callback:
    """Hooks of the loop. Each gets the number of steps or epochs that are finished."""

    def after_step(self, steps: int) -> None:
        """Called after every step, perhaps before the device has caught up."""

    def after_epoch(self, epochs: int) -> Record:
        """Return measurements to add to the epoch's last record."""
        return {}

    def on_record(self, record: Record) -> None:
        """Called every `log_every` steps and at the end of each epoch."""


def train(task: Task, plan: Plan, callbacks: Sequence[Callback] = ()) -> Record:
    """Train `task` in place, and return the last record.

    Raises:
        PcsslError: if the loss stops being finite.
    """
    task.train()
    step = Step(task, plan.options)
    run_step = Replay(step.run, step.device) if _recordable(step, plan) else step.run
    meter = _Meter(step, plan)
    record: Record = {}
    for epoch in range(plan.options.epochs):
        batches = plan.batches(epoch)
        for position, indices in enumerate(torch.from_numpy(batches).to(step.device)):
            number = epoch * plan.steps_per_epoch + position
            scheduled = {
                "lr": plan.learning_rate(number),
                **task.prepare(number, batches[position], plan),
            }
            step.load(indices, number, scheduled["lr"])
            run_step()
            for callback in callbacks:
                callback.after_step(number + 1)

            ends_epoch = position + 1 == plan.steps_per_epoch
            if ends_epoch or (number + 1) % plan.options.log_every == 0:
                record = {"step": number + 1, "epoch": epoch + 1} | meter.read(number + 1)
                record |= scheduled
                for callback in callbacks if ends_epoch else ():
                    record |= callback.after_epoch(epoch + 1)
                for callback in callbacks:
                    callback.on_record(record)
                meter.start_window()
    return record


def _recordable(step: Step, plan: Plan) -> bool:
    """The references, which a GPU without kernels runs, read values on the host."""
    return plan.options.cuda_graph and backend_name(step.device) == "cuda"


class _Meter:
    """Averages the steps since the last record, without the time that the callbacks took."""

    def __init__(self, step: Step, plan: Plan) -> None:
        self._step = step
        self._batch_size = plan.options.batch_size
        self._steps_read = 0
        self._run_start = self._window_start = perf_counter()

    def start_window(self) -> None:
        self._window_start = perf_counter()

    def read(self, steps: int) -> Record:
        count, self._steps_read = steps - self._steps_read, steps
        means = {name: total / count for name, total in self._step.take_sums().items()}
        now = perf_counter()
        check_indices(self._step.device)
        broken = [name for name, value in means.items() if not isfinite(value)]
        if broken:
            raise PcsslError(
                f"Training diverged by step {steps}: {', '.join(broken)} became NaN or infinite. "
                "Lower optimizer.lr, and check that the clouds are scaled to about the unit sphere."
            )
        if self._step.embedding is not None:
            means["effective_rank"] = effective_rank(self._step.embedding)
        return means | {
            "clouds_per_second": count * self._batch_size / (now - self._window_start),
            "seconds": now - self._run_start,
        }
