"""Progress on stderr: a bar on a terminal, and plain lines anywhere else."""

from datetime import timedelta
from time import perf_counter
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from pcssl.training.callback import Callback, Record
from pcssl.training.plan import Plan
from pcssl.training.state import State

_SHOWN = {
    "loss": "loss {:.4f}",
    "effective_rank": "rank {:.1f}",
    "probe_accuracy": "probe {:.1f}%",
    "train_accuracy": "train accuracy {:.1f}%",
    "validation_accuracy": "validation accuracy {:.1f}%",
    "validation_miou": "validation mIoU {:.1f}%",
}


class ProgressDisplay(Callback):
    """Shows the run while it is entered as a context."""

    def __init__(self, plan: Plan, console: Console | None = None) -> None:
        self._plan = plan
        self._console = console or Console(stderr=True)
        self._bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TextColumn("{task.fields[pace]}"),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
        )
        self._row = self._bar.add_task(self._epoch(1), total=plan.total_steps, pace="")
        self._start, self._first_step = perf_counter(), 0

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def start_from(self, state: State) -> None:
        self._start, self._first_step = perf_counter(), state.steps
        self._bar.update(self._row, completed=state.steps)

    def after_step(self, steps: int) -> None:
        if self._console.is_terminal:
            epoch = self._epoch((steps - 1) // self._plan.steps_per_epoch + 1)
            self._bar.update(self._row, completed=steps, description=epoch, pace=self._pace(steps))

    def on_record(self, record: Record) -> None:
        steps = int(record["step"])
        if self._console.is_terminal and steps % self._plan.steps_per_epoch:
            return
        fields = [
            self._epoch(int(record["epoch"])),
            f"step {steps}/{self._plan.total_steps}",
            *(form.format(record[name]) for name, form in _SHOWN.items() if name in record),
        ]
        if not self._console.is_terminal and steps > self._first_step:
            fields.append(self._pace(steps))
        self._console.out("  ".join(fields), highlight=False)

    def _epoch(self, epoch: int) -> str:
        return f"epoch {epoch}/{self._plan.options.epochs}"

    def _pace(self, steps: int) -> str:
        plan, seconds = self._plan, perf_counter() - self._start
        done, ahead = plan.cost(steps), plan.cost(plan.total_steps) - plan.cost(steps)
        left = timedelta(seconds=round(seconds * ahead / (done - plan.cost(self._first_step))))
        clouds = plan.options.batch_size * (steps - self._first_step)
        return f"{clouds / seconds:,.0f} clouds/s  {left} left"
