"""One optimisation step."""

import torch
from torch import Tensor

from pcssl import distributed
from pcssl.model.inference import device_of
from pcssl.ops import check_indices
from pcssl.team import ALONE, Team
from pcssl.training.faults import FiniteWatch
from pcssl.training.optimizers import create_optimizer
from pcssl.training.options import LoopOptions
from pcssl.training.state import State, restore_task, tensors_of
from pcssl.training.task import Task


class Step:
    """Forward, backward and update, on this process's shard of the batch.

    `run` reads only tensors that keep their address, draws no random state and never waits for
    the device, so that it can be recorded once and replayed. `load` sets its inputs.
    """

    loss: Tensor
    embedding: Tensor | None = None

    def __init__(self, task: Task, options: LoopOptions, team: Team = ALONE) -> None:
        self.task = task
        self.device = device_of(task)
        self._group, self._sizes = team.group, team.shard_sizes(options.batch_size)
        self.indices = torch.zeros(self._sizes[team.rank], dtype=torch.int64, device=self.device)
        self.number = torch.zeros((), dtype=torch.int64, device=self.device)
        groups = task.parameter_groups()
        peak = torch.tensor(options.optimizer.lr, dtype=torch.float32, device=self.device)
        self._rates = [(peak * group.lr_factor, group.lr_factor) for group in groups]
        listed = [
            {"params": group.parameters, "lr": rate}
            for group, (rate, _) in zip(groups, self._rates, strict=True)
        ]
        self.optimizer = create_optimizer(listed, options.optimizer, peak)
        self._parameters = dict(task.named_parameters())
        self._in_bfloat16 = options.precision == "bfloat16"
        self._watch = FiniteWatch()
        self._names: tuple[str, ...] = ()
        self._sums: Tensor | None = None

    def load(self, indices: Tensor, number: int, lr: float) -> None:
        self.indices.copy_(indices)
        self.number.fill_(number)
        for rate, factor in self._rates:
            rate.fill_(lr * factor)

    def run(self) -> None:
        self.optimizer.zero_grad()
        with distributed.sharded_over(self._group, self._sizes):
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self._in_bfloat16):
                objective = self.task(self.indices, self.number)
            objective.loss.backward()
            gradients = {n: p.grad for n, p in self._parameters.items() if p.grad is not None}
            distributed.average_gradients(list(gradients.values()))
            with torch.no_grad():
                self._observe({"loss": objective.loss, **objective.terms}, gradients)
                self.optimizer.step()
                self.task.after_step(self.number)
        self.loss = objective.loss.detach()
        if objective.embedding is not None:
            self.embedding = objective.embedding.detach()

    def check(self) -> None:
        """Raise for a fault of any step so far. This waits for the device."""
        self._watch.check()
        check_indices(self.device)

    def sums(self) -> dict[str, float]:
        """The loss and its terms, summed since `clear_sums`. This waits for the device."""
        values = [] if self._sums is None else self._sums.tolist()
        return dict(zip(self._names, values, strict=True))

    def clear_sums(self) -> None:
        if self._sums is not None:
            self._sums.zero_()

    def tensors(self) -> dict[str, Tensor]:
        """The task's, and the optimiser's for each parameter."""
        return tensors_of(self.task) | {
            f"optimizer.{name}.{key}": tensor
            for name, parameter in self._parameters.items()
            for key, tensor in self.optimizer.state.get(parameter, {}).items()
        }

    def restore(self, state: State, sums: dict[str, float]) -> None:
        """Before the first step. The optimiser's own loading would replace the rates' tensors."""
        restore_task(self.task, state)
        for full_name, saved in state.part("optimizer").items():
            name, _, key = full_name.rpartition(".")
            parameter = self._parameters[name]
            self.optimizer.state[parameter][key] = saved.to(self.device, copy=True)
        if sums:
            values = torch.tensor(list(sums.values()), dtype=torch.float32, device=self.device)
            self._names, self._sums = tuple(sums), values

    def _observe(self, scalars: dict[str, Tensor], gradients: dict[str, Tensor]) -> None:
        values = torch.stack(list(scalars.values())).float()
        if self._sums is None:
            self._names, self._sums = tuple(scalars), torch.zeros_like(values)
        self._sums += values
        self._watch.observe(self.number, self._names, values, gradients)
