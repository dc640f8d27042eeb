"""The loop, with the log and the progress display that every run has."""

from collections.abc import Sequence
from contextlib import ExitStack

from pcssl.training.loop import Callback, Record, train
from pcssl.training.metrics_log import MetricsLog
from pcssl.training.plan import Plan
from pcssl.training.progress import ProgressDisplay
from pcssl.training.task import Task
from pcssl.workflows.run_folder import RunFolder


def train_and_log(
    task: Task, plan: Plan, folder: RunFolder, measures: Sequence[Callback], progress: bool
) -> Record:
    callbacks = [MetricsLog(folder.metrics), *measures]
    with ExitStack() as stack:
        if progress:
            callbacks.append(stack.enter_context(ProgressDisplay(plan)))
        return train(task, plan, callbacks)
