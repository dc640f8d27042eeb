"""Scoring a validation part during training, and keeping the weights that scored best."""

from collections.abc import Callable

from torch import Tensor, nn

from pcssl.training.loop import Callback, Record


class Validation(Callback):
    """Adds `validation_NAME` to the record of every `every`-th epoch, and of the last."""

    def __init__(
        self, network: nn.Module, name: str, measure: Callable[[], float], every: int, last: int
    ) -> None:
        self._network, self._name, self._measure = network, name, measure
        self._every, self._last = every, last
        self.best_epoch, self.best_score = 0, -float("inf")
        self.best_state: dict[str, Tensor] = {}

    def after_epoch(self, epochs: int) -> Record:
        if epochs % self._every and epochs != self._last:
            return {}
        found = self._measure()
        # A small part ties often, and the longer training is the better bet.
        if found >= self.best_score:
            self.best_epoch, self.best_score = epochs, found
            state = self._network.state_dict()
            self.best_state = {key: tensor.to("cpu", copy=True) for key, tensor in state.items()}
        return {f"validation_{self._name}": found}
