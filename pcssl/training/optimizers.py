"""Fused optimisers whose learning rate is a tensor."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn, optim

from pcssl.training.options import OptimizerOptions


def create_optimizer(
    parameters: Iterable[nn.Parameter] | Iterable[dict[str, Any]],
    options: OptimizerOptions,
    lr: Tensor,
) -> optim.Optimizer:
    """Build an optimiser that reads the 0-d `lr` on every step, so it can change in place."""
    decay = options.weight_decay
    if options.name == "sgd":
        return optim.SGD(parameters, lr, momentum=options.momentum, weight_decay=decay, fused=True)
    adam = optim.AdamW if options.name == "adamw" else optim.Adam
    return adam(parameters, lr, weight_decay=decay, fused=True, capturable=lr.is_cuda)
