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
# config.toml has these as absolute paths, and a model file has none of them.
PATH_SETTINGS = ("data", "extra_data", "labels", "init", "method_file")


class ViewSettings(Table):
    """The easy policy in full, and the fields in which the hard one differs from it."""

    easy: ViewPolicy = ViewPolicy()
    hard: dict[str, Any] = Field(default_factory=dict)

    @property
    def hard_policy(self) -> ViewPolicy:
        return ViewPolicy.model_validate(self.easy.model_dump() | self.hard)


class PretrainSettings(DataOptions, LoopOptions):
    data: str = DEMO
    extra_data: tuple[str, ...] = ()
    init: str | None = None
    points: PositiveInt = 1024
    device: str = "auto"
    method: Component
    method_file: str | None = None
    encoder: Component
    views: ViewSettings = ViewSettings()
    curriculum: Curriculum = Curriculum()
    probe: ProbeOptions = ProbeOptions()
    average_last: float = Field(default=0.0, ge=0, le=1)
    calibrate: bool = False
