"""Scoring a validation part during training, and keeping the weights that scored best."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from pcssl.training.callback import Callback, Record
from pcssl.training.state import State, owned_by


class Validation(Callback):
    """Adds `validation_NAME` to the record of every `every`-th epoch, and of the last.

    It keeps the best weights of the network `kept`, if there is one.
    """

    def __init__(
        self, kept: nn.Module | None, name: str, measure: Callable[[], float], every: int, last: int
    ) -> None:
        self._kept, self._name, self._measure = kept, name, measure
        self._every, self._last = every, last
        self.best_epoch, self.best_score = 0, -float("inf")
        self.best_state: dict[str, Tensor] = {}

    def after_epoch(self, epochs: int) -> Record:
        if epochs % self._every and epochs != self._last:
            return {}
        found = self._measure()
        # A small part ties often, and the longer training is the better bet.
        if self._kept is not None and found >= self.best_score:
            self.best_epoch, self.best_score = epochs, found
            state = self._kept.state_dict()
            self.best_state = {key: tensor.to("cpu", copy=True) for key, tensor in state.items()}
        return {f"validation_{self._name}": found}

    def tensors(self) -> dict[str, Tensor]:
        best = torch.tensor([self.best_epoch, self.best_score], dtype=torch.float64)
        return {"best_epoch_and_score": best} | owned_by("best", self.best_state)

    def start_from(self, state: State) -> None:
        epoch, self.best_score = state.tensors["best_epoch_and_score"].tolist()
        self.best_epoch, self.best_state = int(epoch), state.part("best")
