"""Progress on stderr: a bar on a terminal, and a plain line now and then anywhere else."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_SECONDS_BETWEEN_LINES = 5


@contextmanager
def showing_progress(task: str, total: int | None, shown: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes how many of `total` are done."""
    console = Console(stderr=True)
    if shown and console.is_terminal:
        text = TextColumn("{task.description}", markup=False)
        columns = text, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            row = bar.add_task(task, total=total)
            yield lambda done: bar.update(row, completed=done)
        return
    last = perf_counter()

    def print_line(done: int) -> None:
        nonlocal last
        if shown and perf_counter() - last > _SECONDS_BETWEEN_LINES:
            last = perf_counter()
            console.out(f"{task}: {done:,}" + (f" of {total:,}" if total else ""), highlight=False)

    yield print_line
