"""One optimisation step."""

import torch
from torch import Tensor

from pcssl.model.inference import device_of
from pcssl.training.optimizers import create_optimizer
from pcssl.training.options import LoopOptions
from pcssl.training.task import Task


class Step:
    """Forward, backward and update.

    `run` reads only tensors that keep their address, draws no random state and never waits for
    the device, so that it can be recorded once and replayed. `load` sets its inputs.
    """

    embedding: Tensor | None = None

    def __init__(self, task: Task, options: LoopOptions) -> None:
        self.task = task
        self.device = device_of(task)
        self.indices = torch.zeros(options.batch_size, dtype=torch.int64, device=self.device)
        self.number = torch.zeros((), dtype=torch.int64, device=self.device)
        groups = task.parameter_groups()
        peak = torch.tensor(options.optimizer.lr, dtype=torch.float32, device=self.device)
        self._rates = [(peak * group.lr_factor, group.lr_factor) for group in groups]
        listed = [
            {"params": group.parameters, "lr": rate}
            for group, (rate, _) in zip(groups, self._rates, strict=True)
        ]
        self.optimizer = create_optimizer(listed, options.optimizer, peak)
        self._in_bfloat16 = options.precision == "bfloat16"
        self._names: tuple[str, ...] = ()
        self._sums: Tensor | None = None

    def load(self, indices: Tensor, number: int, lr: float) -> None:
        self.indices.copy_(indices)
        self.number.fill_(number)
        for rate, factor in self._rates:
            rate.fill_(lr * factor)

    def run(self) -> None:
        self.optimizer.zero_grad()
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._in_bfloat16):
            objective = self.task(self.indices, self.number)
        objective.loss.backward()
        self.optimizer.step()
        with torch.no_grad():
            self.task.after_step(self.number)
            self._accumulate({"loss": objective.loss, **objective.terms})
        if objective.embedding is not None:
            self.embedding = objective.embedding.detach()

    def take_sums(self) -> dict[str, float]:
        """The loss and its terms, summed since the last call. This waits for the device."""
        if self._sums is None:
            return {}
        sums = dict(zip(self._names, self._sums.tolist(), strict=True))
        self._sums.zero_()
        return sums

    def _accumulate(self, scalars: dict[str, Tensor]) -> None:
        values = torch.stack(list(scalars.values()))
        if self._sums is None:
            self._names, self._sums = tuple(scalars), torch.zeros_like(values)
        self._sums += values
