"""Everything that varies between steps, as functions of the seed and the step alone."""

from dataclasses import dataclass
from math import cos, pi

import numpy as np

from pcssl.data.clouds import Indices
from pcssl.training.options import LoopOptions


@dataclass(frozen=True)
class Plan:
    """A run over `clouds` clouds. Steps and epochs count from 0.

    The first `coarse_epochs` use only the share `coarse_resolution` of the points.
    """

    options: LoopOptions
    clouds: int
    coarse_epochs: int = 0
    coarse_resolution: float = 1.0

    @property
    def steps_per_epoch(self) -> int:
        return self.clouds // self.options.batch_size

    @property
    def total_steps(self) -> int:
        return self.steps_per_epoch * self.options.epochs

    def resolution(self, step: int) -> float:
        return self.coarse_resolution if step < self.coarse_epochs * self.steps_per_epoch else 1.0

    def cost(self, steps: int) -> float:
        """Of the first `steps`, in steps at full resolution."""
        coarse = min(steps, self.coarse_epochs * self.steps_per_epoch)
        return steps - coarse * (1 - self.coarse_resolution)

    def batches(self, epoch: int) -> Indices:
        """(steps_per_epoch, B) shuffled cloud indices. A last, partial batch is dropped."""
        order = np.random.default_rng([self.options.seed, epoch]).permutation(self.clouds)
        size = self.options.batch_size
        return order[: self.steps_per_epoch * size].reshape(-1, size)

    def learning_rate(self, step: int) -> float:
        """A linear warm-up, then the schedule's decay towards `min_lr`."""
        peak, schedule = self.options.optimizer.lr, self.options.schedule
        warmup_steps = int(schedule.warmup * self.total_steps)
        if step < warmup_steps:
            return peak * (step + 1) / warmup_steps
        floor = min(schedule.min_lr, peak)
        if schedule.name == "cosine":
            progress = (step - warmup_steps) / (self.total_steps - warmup_steps)
            return floor + (peak - floor) * (1 + cos(pi * progress)) / 2
        if schedule.name == "step":
            decays = step // (self.steps_per_epoch * schedule.step_epochs)
            return max(floor, peak * schedule.step_factor**decays)
        return peak
