"""What the loop trains."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pcssl.augment.curriculum import Curriculum
from pcssl.augment.views import ViewMaker
from pcssl.data.clouds import Indices
from pcssl.methods.base import Method, Objective
from pcssl.training.averaging import WeightAverage
from pcssl.training.feed import Feed
from pcssl.training.plan import Plan


class ParameterGroup(NamedTuple):
    """Parameters that learn at `lr_factor` times the scheduled rate."""

    parameters: list[nn.Parameter]
    lr_factor: float = 1.0


class Task(nn.Module):
    """Networks and data that turn a batch of cloud indices into a loss."""

    def parameter_groups(self) -> list[ParameterGroup]:
        return [ParameterGroup(list(self.parameters()))]

    def prepare(self, step: int, batch: Indices, plan: Plan) -> Mapping[str, float]:
        """Write what the step needs into the task's tensors, and return values for the log."""
        return {}

    def forward(self, indices: Tensor, step: Tensor) -> Objective:
        """The global batch's loss, given this process's `indices`, with no read on the host."""
        raise NotImplementedError

    def after_step(self, step: Tensor) -> None:
        """Called once the optimiser has stepped."""


class Pretraining(Task):
    """An encoder and a method, fed with two views of each of the (S, P, C) clouds of `feed`."""

    def __init__(
        self,
        encoder: nn.Module,
        method: Method,
        feed: Feed,
        view_maker: ViewMaker,
        curriculum: Curriculum,
        average: WeightAverage | None = None,
    ) -> None:
        super().__init__()
        self.encoder = encoder.to(feed.stored.device)
        self.method = method.to(feed.stored.device)
        self.average = average and average.to(feed.stored.device)
        self.feed = feed
        self.view_maker = view_maker
        self._points = view_maker.points
        self.curriculum = curriculum
        self.hard_count = torch.zeros((), dtype=torch.int64, device=feed.stored.device)

    def prepare(self, step: int, batch: Indices, plan: Plan) -> Mapping[str, float]:
        self.feed.stage(batch)
        self.view_maker.points = round(self._points * plan.resolution(step))
        self.method.progress.fill_(step / plan.total_steps)
        batch_size = plan.options.batch_size
        count = self.curriculum.hard_count(step, plan.total_steps, batch_size)
        self.hard_count.fill_(count)
        return {"hard_share": count / batch_size}

    def forward(self, indices: Tensor, step: Tensor) -> Objective:
        rows = self.feed.rows(indices)
        views = self.view_maker.inputs(self.feed.stored, rows, step, self.hard_count)
        objective: Objective = self.method(self.encoder, views.unbind(), step)
        return objective

    def after_step(self, step: Tensor) -> None:
        self.method.after_step(self.encoder, step)
        if self.average:
            self.average.update(self.encoder, self.method.progress)
