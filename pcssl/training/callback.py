"""What the loop tells those who watch it."""

from torch import Tensor

from pcssl.training.state import State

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

    def tensors(self) -> dict[str, Tensor]:
        """What to save with the run's state, under a name of the callback's own."""
        return {}

    def start_from(self, state: State) -> None:
        """Called first. The record of step `state.steps`, if it has one, is still to come."""
