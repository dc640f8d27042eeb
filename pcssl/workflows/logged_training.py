"""The loop, with the log, the saved states and the progress display that every run has."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import nn

from pcssl.errors import PcsslError
from pcssl.model.file import load, save
from pcssl.model.pretrained import Model
from pcssl.team import Team
from pcssl.training.callback import Callback, Record
from pcssl.training.faults import DivergedError, naming_memory_settings
from pcssl.training.keeping import StoreKeeper
from pcssl.training.loop import train
from pcssl.training.metrics_log import MetricsLog, read_records
from pcssl.training.plan import Plan
from pcssl.training.progress import ProgressDisplay
from pcssl.training.state import decode, restore_task
from pcssl.training.state_store import StateStore
from pcssl.training.task import Task
from pcssl.training.tensorboard_log import TensorBoardLog
from pcssl.workflows.run_folder import RunFolder
from pcssl.workflows.session import Session

logger = logging.getLogger(__name__)

_SAVE_MINUTES = 5


class Training(NamedTuple):
    """Attributes:
    measures: what runs the network `measured` at the end of an epoch.
    model: gives the task's weights, as they then are, as a model.
    """

    task: Task
    plan: Plan
    points: int
    measures: Sequence[Callback]
    measured: nn.Module
    model: Callable[[], Model]


def train_and_log(training: Training, folder: RunFolder, session: Session) -> Record:
    """Train from the folder's newest state to the last step."""
    task, plan, team = training.task, training.plan, session.team
    store = StateStore(folder.states, folder.metrics)
    minutes = session.conduct.save_every
    interval = 60 * (_SAVE_MINUTES if minutes is None else minutes)
    keeper = StoreKeeper(store, interval, session.request, team, training.measured)
    with session.request.deferred():
        try:
            with closing(store), ExitStack() as stack:
                stack.enter_context(
                    naming_memory_settings(plan.options.batch_size, training.points)
                )
                logs = _logs(plan, folder, session, stack) if team.leads else []
                return train(task, plan, [*logs, *training.measures], keeper)
        except DivergedError as error:
            if not store.steps:
                raise
            _save_last_good(training, store, folder)
            raise DivergedError(
                f"{error} The last good weights, of step {store.steps:,}, are in "
                f"{folder.last_good}, which --init takes."
            ) from error
        except BaseException:
            if store.steps:
                logger.info(
                    f"Step {store.steps:,} of {plan.total_steps:,} is saved in {folder.path}."
                )
            raise


def save_finished(model: Model, folder: RunFolder, team: Team) -> None:
    def write() -> None:
        save(model, folder.model)
        folder.clear_states()

    team.leaders(write)


def load_finished(folder: RunFolder, team: Team, device: torch.device) -> tuple[Model, Record]:
    """The model of a run that was finished before, and the last row of its log."""
    logger.info(f"The run in {folder.path} is finished already.")
    with team.leaders_file(folder.model) as file:
        model = load(file, str(device))

    def last_record() -> Record:
        folder.clear_states()  # It may have been killed just before that.
        if records := read_records(folder.metrics):
            return records[-1]
        raise PcsslError(f"{folder.metrics} is missing or empty. The model beside it can be used.")

    return model, team.leaders(last_record)


def _logs(plan: Plan, folder: RunFolder, session: Session, stack: ExitStack) -> list[Callback]:
    logs: list[Callback] = [MetricsLog(folder.metrics)]
    if session.conduct.tensorboard:
        folder.clear_events()
        logs.append(
            stack.enter_context(closing(TensorBoardLog(folder.tensorboard, folder.metrics)))
        )
    if session.progress:
        logs.append(stack.enter_context(ProgressDisplay(plan)))
    return logs


def _save_last_good(training: Training, store: StateStore, folder: RunFolder) -> None:
    state = decode(store.read_newest() or b"")
    restore_task(training.task, state)
    model = training.model()
    origin = model.description.origin.model_copy(update={"steps": state.steps})
    description = model.description.model_copy(update={"origin": origin})
    save(replace(model, description=description), folder.last_good)
