"""The settings of the training loop. Importing them does not import torch."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from pcssl.schema import Table


class OptimizerOptions(Table):
    name: Literal["adam", "adamw", "sgd"] = "adam"
    lr: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 1e-6
    momentum: float = Field(default=0.9, ge=0, lt=1)


class ScheduleOptions(Table):
    name: Literal["cosine", "step", "constant"] = "cosine"
    warmup: float = Field(default=0.05, ge=0, lt=1)
    min_lr: NonNegativeFloat = 0.0
    step_epochs: PositiveInt = 20
    step_factor: float = Field(default=0.7, gt=0, le=1)


class ProbeOptions(Table):
    enabled: bool = True
    clouds: int = Field(default=1024, ge=4)
    every: Annotated[int, Field(ge=1)] | Literal["auto"] = "auto"


class LoopOptions(Table):
    """What any task is trained with."""

    seed: int = Field(default=0, ge=0, lt=2**63)
    epochs: PositiveInt = 200
    # BatchNorm needs two samples.
    batch_size: int = Field(default=64, ge=2)
    precision: Literal["float32", "bfloat16"] = "float32"
    cuda_graph: bool = True
    log_every: PositiveInt = 50
    optimizer: OptimizerOptions = OptimizerOptions()
    schedule: ScheduleOptions = ScheduleOptions()


class SupervisedOptions(LoopOptions):
    """What training with labels adds. `label_smoothing` is the share of the wrong classes."""

    freeze: bool = False
    encoder_lr_factor: PositiveFloat = 1.0
    label_smoothing: float = Field(default=0.0, ge=0, lt=0.5)
    orthogonality_weight: NonNegativeFloat = 1e-3
