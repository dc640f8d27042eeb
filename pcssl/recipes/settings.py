"""The settings of a pre-training run."""

from typing import Any

from pydantic import Field, PositiveInt

from pcssl.augment.curriculum import Curriculum
from pcssl.augment.policy import ViewPolicy
from pcssl.data import DEMO, DataOptions
from pcssl.model.description import Component
from pcssl.schema import Table
from pcssl.training.options import LoopOptions, ProbeOptions

DEFAULT_ENCODER = "dgcnn"


class ViewSettings(Table):
    """The easy policy in full, and the fields in which the hard one differs from it."""

    easy: ViewPolicy = ViewPolicy()
    hard: dict[str, Any] = Field(default_factory=dict)

    @property
    def hard_policy(self) -> ViewPolicy:
        return ViewPolicy.model_validate(self.easy.model_dump() | self.hard)


class PretrainSettings(DataOptions, LoopOptions):
    data: str = DEMO
    init: str | None = None
    points: PositiveInt = 1024
    device: str = "auto"
    method: Component
    encoder: Component
    views: ViewSettings = ViewSettings()
    curriculum: Curriculum = Curriculum()
    probe: ProbeOptions = ProbeOptions()
