"""What is done to a cloud to make one view of it. docs/views.md describes each operation."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat

from pcssl.schema import Table


def _ascending(limits: tuple[float, float]) -> tuple[float, float]:
    if limits[0] > limits[1]:
        raise ValueError("the lower end must come first")
    return limits


Fraction = Annotated[float, Field(ge=0, le=1)]
Range = Annotated[tuple[PositiveFloat, PositiveFloat], AfterValidator(_ascending)]


class ViewPolicy(Table):
    """The operations, in the order of their use. The defaults only resample. y is up."""

    crop_probability: Fraction = 0
    crop_side: Range = (0.6, 1.0)
    crop_aspect: Annotated[float, Field(ge=1)] | None = None
    crop_vertical: bool = True
    drop_probability: Fraction = 0
    drop_side: Range = (0.3, 0.6)
    box_placement: Literal["inside", "point"] = "inside"
    min_kept: Fraction = 0.25
    normalize: bool = False
    flip: tuple[Fraction, Fraction, Fraction] = (0, 0, 0)
    scale: Range = (1, 1)
    scale_per_axis: bool = False
    rotation: Literal["none", "up", "any"] = "none"
    perturb_sigma: NonNegativeFloat = 0
    perturb_clip: NonNegativeFloat = 0.18
    translate: NonNegativeFloat = 0
    shift: NonNegativeFloat = 0
    jitter_sigma: NonNegativeFloat = 0
    jitter_clip: NonNegativeFloat = 0.05
    dropout: Fraction = 0
