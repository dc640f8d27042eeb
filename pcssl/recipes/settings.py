"""The settings of a pre-training run."""

from typing import Any, NamedTuple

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


class CoarseSettings(Table):
    """The first `share` of the epochs have views of fewer `points`, which cost less."""

    share: float = Field(default=0.0, ge=0, lt=1)
    points: PositiveInt = 256


class Stage(NamedTuple):
    epochs: int
    points: int


class PretrainSettings(DataOptions, LoopOptions):
    data: str = DEMO
    extra_data: tuple[str, ...] = ()
    init: str | None = None
    points: PositiveInt = 1024
    coarse: CoarseSettings = CoarseSettings()
    device: str = "auto"
    method: Component
    method_file: str | None = None
    encoder: Component
    views: ViewSettings = ViewSettings()
    curriculum: Curriculum = Curriculum()
    probe: ProbeOptions = ProbeOptions()
    average_last: float = Field(default=0.0, ge=0, le=1)
    calibrate: bool = False

    @property
    def stages(self) -> list[Stage]:
        """The coarse epochs, if there are any, and then the rest, which is never empty."""
        first = min(round(self.coarse.share * self.epochs), self.epochs - 1)
        if not first or self.coarse.points >= self.points:
            return [Stage(self.epochs, self.points)]
        return [Stage(first, self.coarse.points), Stage(self.epochs - first, self.points)]
