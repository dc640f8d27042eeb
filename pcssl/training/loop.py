"""The training loop."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from itertools import groupby

import torch
from torch import Tensor

from pcssl.data.clouds import Indices
from pcssl.ops import backend_name
from pcssl.team import ALONE, Team
from pcssl.training.callback import Callback, Record
from pcssl.training.faults import require_agreement, require_finite
from pcssl.training.meter import Meter
from pcssl.training.plan import Plan
from pcssl.training.replay import Replay
from pcssl.training.state import State
from pcssl.training.step import Step
from pcssl.training.task import Task


class Keeper:
    """Decides where a run starts, when its state is saved and when it stops.

    This one starts anew and saves nothing. `take_state` gives a copy of the run's state as it is.
    """

    team: Team = ALONE

    def starting_state(self, take_state: Callable[[], State]) -> State:
        return take_state()

    def after_step(self, take_state: Callable[[], State], ends_epoch: bool) -> None:
        """Called before the step's record is completed and logged."""

    def measuring(self) -> AbstractContextManager[None]:
        """The context of the measurements at an epoch's end."""
        return nullcontext()


def train(
    task: Task, plan: Plan, callbacks: Sequence[Callback] = (), keeper: Keeper | None = None
) -> Record:
    """Train `task` in place, and return the last record.

    Raises:
        DivergedError: if a loss term, a gradient or a weight stops being finite.
    """
    return _Loop(task.train(), plan, callbacks, keeper or Keeper()).run()


class _Loop:
    def __init__(
        self, task: Task, plan: Plan, callbacks: Sequence[Callback], keeper: Keeper
    ) -> None:
        self._task, self._plan, self._callbacks, self._keeper = task, plan, callbacks, keeper
        self._step = Step(task, plan.options, keeper.team)
        self._meter = Meter(self._step, plan.options.batch_size)
        self._steps = 0
        # That of the last step, if it has one, until the callbacks have completed it.
        self._record: Record = {}

    def run(self) -> Record:
        step, plan, team = self._step, self._plan, self._keeper.team
        self._restore(self._keeper.starting_state(self._state))
        if self._steps == 0 and plan.coarse_epochs:
            self._rehearse_at_full_size()
        first, last_record = self._steps, self._publish()
        # A recording has fixed shapes, so each resolution gets its own.
        for _, shards in groupby(self._shards(), key=lambda shard: plan.resolution(shard[0])):
            with _runner(step, plan) as run:
                for number, batch, indices in shards:
                    scheduled = {"lr": plan.learning_rate(number)}
                    scheduled |= self._task.prepare(number, batch, plan)
                    step.load(indices, number, scheduled["lr"])
                    run()
                    if number == first and team.size > 1:
                        require_agreement(self._task, step.loss, team)
                    last_record = self._conclude(number + 1, scheduled)
        return last_record

    def _rehearse_at_full_size(self) -> None:
        """A step that is undone, so that a lack of memory shows now and not hours later."""
        before, (_, batch, indices) = self._state(), next(self._shards())
        self._task.prepare(self._plan.total_steps - 1, batch, self._plan)
        self._step.load(indices, 0, self._plan.learning_rate(0))
        self._step.run()
        self._step.optimizer.state.clear()
        self._step.clear_sums()
        self._restore(before)

    def _shards(self) -> Iterator[tuple[int, Indices, Tensor]]:
        """Each remaining step, with this process's clouds on the host and on the device."""
        plan, shard = self._plan, self._keeper.team.shard(self._plan.options.batch_size)
        first_epoch, skipped = divmod(self._steps, plan.steps_per_epoch)
        for epoch in range(first_epoch, plan.options.epochs):
            batches = plan.batches(epoch)[:, shard]
            on_device = torch.from_numpy(batches).to(self._step.device)
            for place in range(skipped if epoch == first_epoch else 0, plan.steps_per_epoch):
                yield epoch * plan.steps_per_epoch + place, batches[place], on_device[place]

    def _conclude(self, steps: int, scheduled: Record) -> Record:
        self._steps, self._record = steps, {}
        for callback in self._callbacks:
            callback.after_step(steps)
        if self._ends_epoch or steps % self._plan.options.log_every == 0:
            place = {"step": steps, "epoch": -(-steps // self._plan.steps_per_epoch)}
            self._record = place | self._meter.read(steps) | scheduled
        self._keeper.after_step(self._state, self._ends_epoch)
        return self._publish()

    @property
    def _ends_epoch(self) -> bool:
        return self._steps % self._plan.steps_per_epoch == 0

    def _publish(self) -> Record:
        if not self._record:
            return {}
        record = dict(self._record)
        if self._ends_epoch:
            with self._keeper.measuring():
                for callback in self._callbacks:
                    record |= callback.after_epoch(int(record["epoch"]))
        for callback in self._callbacks:
            callback.on_record(record)
        self._meter.start_window()
        return record

    def _state(self) -> State:
        """Checked first, so that nothing after a fault is ever saved."""
        self._step.check()
        tensors = self._step.tensors()
        require_finite(self._steps, tensors)
        for callback in self._callbacks:
            tensors |= callback.tensors()
        values = {"record": self._record, "sums": self._step.sums(), "meter": self._meter.values()}
        return State(self._steps, tensors, values).copied()

    def _restore(self, state: State) -> None:
        self._steps, self._record = state.steps, state.values["record"]
        self._step.restore(state, state.values["sums"])
        for callback in self._callbacks:
            callback.start_from(state)
        self._meter.restore(state.values["meter"])


def _runner(step: Step, plan: Plan) -> AbstractContextManager[Callable[[], None]]:
    if _recordable(step, plan):
        return closing(Replay(step.run, step.device))
    return nullcontext(step.run)


def _recordable(step: Step, plan: Plan) -> bool:
    """The references, which a GPU without kernels runs, read values on the host."""
    return plan.options.cuda_graph and backend_name(step.device) == "cuda"
