"""Saving a run's state as it goes, and stopping all of its processes at the same step."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from time import monotonic

import torch
from torch import nn

from pcssl import __version__
from pcssl.model.inference import device_of
from pcssl.ops import backend_name
from pcssl.team import Team
from pcssl.training.loop import Keeper
from pcssl.training.shared_inference import shared_inference
from pcssl.training.state import State, decode, encode
from pcssl.training.state_store import StateStore
from pcssl.training.stopping import StopRequest

logger = logging.getLogger(__name__)

# Epochs of a few steps would spend most of their time on saving, so it has a budget.
_FREE_SECONDS = 0.25
_SHARE_OF_RUN = 0.01


class StoreKeeper(Keeper):
    """Saves at each epoch's end, `interval` seconds after the last save, and before it stops.

    `measured` is the network that probes and validation run.
    """

    def __init__(
        self,
        store: StateStore,
        interval: float,
        request: StopRequest,
        team: Team,
        measured: nn.Module,
    ) -> None:
        self.team, self._store, self._interval = team, store, interval
        self._request, self._measured = request, measured
        self._started_at = self._saved_at = monotonic()
        self._seconds_held_up = 0.0
        # What the order of the sums, and so the last bits of a step, depend on.
        self._setup = {
            "processes": team.size,
            "threads": torch.get_num_threads(),
            "kernels": backend_name(device_of(measured)),
            "pcssl": __version__,
            "torch": str(torch.__version__),
        }

    def starting_state(self, take_state: Callable[[], State]) -> State:
        """Every process starts from the leader's, so none needs to see its folder."""

        def newest_or_first() -> bytes:
            if content := self._store.read_newest():
                return content
            # It shows at once a disk that is too small, and is the state before the first epoch's.
            self._store.save(first := self._stamped(take_state()))
            return b"".join(encode(first))

        state = decode(self.team.leaders_bytes(newest_or_first))
        if state.steps:
            logger.info(f"Resuming after step {state.steps:,}.{self._changes(state)}")
        self._saved_at = monotonic()
        return state

    def after_step(self, take_state: Callable[[], State], ends_epoch: bool) -> None:
        now = monotonic()
        wanted = now - self._saved_at >= self._interval or (ends_epoch and self._can_afford(now))
        signal, due, failed = self.team.highest(
            self._request.number, wanted and self.team.leads, self._store.has_failed
        )
        if signal or due:
            start = monotonic()
            # All take it, so that all meet a fault in it.
            state = take_state()
            if self.team.leads and not failed:
                self._store.save(self._stamped(state))
            self._saved_at = monotonic()
            self._seconds_held_up += self._saved_at - start
        if signal or failed:
            self._finish(signal)

    def measuring(self) -> AbstractContextManager[None]:
        """The epoch's end was the chance to save, so a signal need not wait for these."""
        if self.team.size == 1:
            return self._request.deferred(False)
        return shared_inference(self._measured, self.team, before_batch=self._stop_if_asked)

    @property
    def seconds_saving(self) -> float:
        return self._seconds_held_up + self._store.cpu_seconds

    def _can_afford(self, now: float) -> bool:
        return self.seconds_saving <= max(_FREE_SECONDS, _SHARE_OF_RUN * (now - self._started_at))

    def _stop_if_asked(self) -> None:
        (signal,) = self.team.highest(self._request.number)
        if signal:
            self._finish(signal)

    def _finish(self, signal: int) -> None:
        """No process leaves before the state is on disk, as a launcher would then end the rest."""
        self.team.leaders(self._store.wait)
        self._request.stop(signal)

    def _stamped(self, state: State) -> State:
        return state._replace(values=state.values | {"setup": self._setup})

    def _changes(self, state: State) -> str:
        before = state.values["setup"]
        changes = [
            f"{k} {before[k]}, now {now}" for k, now in self._setup.items() if now != before[k]
        ]
        return f" Sums may round otherwise than before: {'; '.join(changes)}." if changes else ""
