"""A model as one function from arrays to an array, and what a file format must do with it."""

import logging
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pcssl import ops
from pcssl.encoders.base import Encoder
from pcssl.model.pretrained import Model

Inputs = dict[str, Tensor]


class Exportable(nn.Module):
    """A frozen copy on the CPU. It gives the logits of a model with a head, or else embeddings."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.description = model.description
        self.output_name = "logits" if model.network else "embeddings"
        self.takes_category = bool(model.network and model.description.categories)
        self.network = deepcopy(model.network)
        self._alone = None if model.network else deepcopy(model.encoder)
        self.to("cpu", torch.float32).eval().requires_grad_(False)

    @property
    def encoder(self) -> Encoder:
        """Not a second attribute, whose weights a file would hold again."""
        return self._alone or self.network.encoder  # type: ignore[union-attr]

    def forward(self, clouds: Tensor, category: Tensor | None = None) -> Tensor:
        given = (clouds,) if category is None else (clouds, category)
        out: Tensor = self.network(*given).logits if self.network else self.encoder(clouds)
        return out

    def made_up_inputs(self, clouds: int, points: int) -> Inputs:
        """Points on ellipsoids within the unit sphere, with features from 0 to 1."""
        generator = torch.Generator().manual_seed(points)
        values = torch.rand(
            clouds, points, sum(self.description.inputs.values()), generator=generator
        )
        radii = 0.2 + 0.8 * torch.rand(clouds, 1, 3, generator=generator)
        values[..., :3] = nn.functional.normalize(values[..., :3] - 0.5, dim=2) * radii
        if not self.takes_category:
            return {"clouds": values}
        category = (torch.arange(clouds) + points) % len(self.description.categories)
        return {"clouds": values, "category": category}

    @contextmanager
    def tracing(self) -> Iterator[tuple[tuple[Tensor, ...], dict[str, Any]]]:
        """Yields example inputs and their free axes, while the operators are plain PyTorch."""
        batch = torch.export.Dim("batch", min=1)
        points = torch.export.Dim("points", min=self.encoder.min_points)
        free = {"clouds": {0: batch, 1: points}, "category": {0: batch}}
        inputs = self.made_up_inputs(2, self.encoder.min_points + 7)
        with torch.no_grad(), ops.use_backend("reference"), quiet_torch():
            yield tuple(inputs.values()), {name: free[name] for name in inputs}


class ExportFormat(ABC):
    """Raises PcsslError on creation, if it cannot hold the model or lacks a library."""

    def __init__(self, model: Exportable) -> None:
        self.model = model

    @abstractmethod
    def content(self, metadata: str) -> bytes:
        """The whole file. It is made in memory, as writers put a file's name into it."""

    @abstractmethod
    def open(self, path: Path) -> Callable[[Inputs], Tensor]:
        """The function that a file of this format holds."""


@contextmanager
def quiet_torch() -> Iterator[None]:
    """The exporters warn of torchvision and of their own internals, which no user can act on."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
