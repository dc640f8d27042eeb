"""The mean of an encoder's weights over the end of a run."""

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector


class WeightAverage(nn.Module):
    """Over the last `share` of the steps. BatchNorm's statistics must be measured again after."""

    mean: Tensor
    count: Tensor

    def __init__(self, encoder: nn.Module, share: float) -> None:
        super().__init__()
        self.start = 1 - share
        self.register_buffer("mean", parameters_to_vector(encoder.parameters()).detach())
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    @torch.no_grad()
    def update(self, encoder: nn.Module, progress: Tensor) -> None:
        """Called after every step. Until the average starts, it is the last weights."""
        self.count += progress >= self.start
        self.mean.lerp_(parameters_to_vector(encoder.parameters()), 1 / self.count.clamp(min=1))

    @torch.no_grad()
    def write_to(self, encoder: nn.Module) -> None:
        parameters = list(encoder.parameters())
        means = self.mean.split([parameter.numel() for parameter in parameters])
        for parameter, mean in zip(parameters, means, strict=True):
            parameter.copy_(mean.view_as(parameter))
