"""Each method's settings. A weight of 0 switches its term off."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from pcssl.encoders.options import Width
from pcssl.schema import Table

MomentWeighting = Literal["per-order", "printed"]
Negatives = Literal["both-views", "other-view"]
Regularizer = Literal["squared", "entropy", "none"]

_Order = Annotated[int, Field(ge=2, le=64)]


class LocalCropOptions(Table):
    """Patches beside the two views, each with `share` of a view's points."""

    crops: int = Field(default=0, ge=0, le=64)
    share: float = Field(default=0.3, gt=0, le=1)
    weight: PositiveFloat = 1.0


class MethodOptions(Table):
    """What every method has. Views that share a pass share its batch statistics too."""

    shared_pass: bool = True
    local: LocalCropOptions = LocalCropOptions()


class PointMomentTerms(Table):
    invariance_weight: NonNegativeFloat = 1.0
    redundancy_weight: NonNegativeFloat = 0.5
    orders: tuple[_Order, ...] = (2, 3)
    order_weights: tuple[NonNegativeFloat, ...] = ()
    weighting: MomentWeighting = "per-order"

    @property
    def active_orders(self) -> dict[int, float]:
        """The weight of each order that is switched on."""
        weights = self.order_weights or (1.0,) * len(self.orders)
        pairs = zip(self.orders, weights, strict=True)
        return {order: weight for order, weight in pairs if weight and self.redundancy_weight}

    @model_validator(mode="after")
    def _check_moments(self) -> Self:
        if len(set(self.orders)) < len(self.orders):
            raise ValueError(f"orders {list(self.orders)} has a repeat; list each order once")
        if len(self.order_weights) not in (0, len(self.orders)):
            raise ValueError(
                f"order_weights must be empty or have one entry for each of {list(self.orders)}"
            )
        if not (self.invariance_weight or self.active_orders):
            raise ValueError("every loss term is off; give one a weight above 0")
        return self


class PointMomentOptions(PointMomentTerms, MethodOptions):
    hidden_width: Width = 1024
    embedding_width: Width = 512
    branch: Literal["random", "both"] = "random"

    @model_validator(mode="after")
    def _check_width(self) -> Self:
        if self.orders and max(self.orders) > self.embedding_width:
            raise ValueError(
                f"order {max(self.orders)} needs an embedding_width of at least that, "
                f"not {self.embedding_width}"
            )
        return self


class PointSmileTerms(Table):
    feature_weight: NonNegativeFloat = 1.0
    class_weight: NonNegativeFloat = 1.0
    regularizer_weight: NonNegativeFloat = 0.005
    regularizer: Regularizer = "squared"
    feature_temperature: PositiveFloat = 0.1
    class_temperature: PositiveFloat = 0.1
    negatives: Negatives = "both-views"

    @model_validator(mode="after")
    def _check_contrast(self) -> Self:
        if not (self.feature_weight or self.class_weight):
            raise ValueError("feature_weight and class_weight are both 0; raise one of them")
        return self


class PointSmileOptions(PointSmileTerms, MethodOptions):
    hidden_width: Width = 512
    embedding_width: Width = 256
    clusters: Annotated[Width, Field(ge=2)] = 256


class CombinedOptions(PointMomentOptions, PointSmileOptions):
    """The widths are PointMoment's, for all three heads."""

    moment_weight: PositiveFloat = 10.0


class ContrastOptions(Table):
    temperature: PositiveFloat = 0.1
    negatives: Negatives = "both-views"


class SimCLROptions(ContrastOptions, MethodOptions):
    hidden_width: Width = 512
    embedding_width: Width = 256


class BarlowTwinsOptions(MethodOptions):
    hidden_width: Width = 1024
    embedding_width: Width = 512
    redundancy_weight: NonNegativeFloat = 0.005


class BYOLOptions(MethodOptions):
    """The values of STRL's code."""

    hidden_width: Width = 4096
    embedding_width: Width = 256
    decay: float = Field(default=0.996, ge=0, le=1)


OPTIONS: dict[str, type[MethodOptions]] = {
    "pointsmile": PointSmileOptions,
    "pointmoment": PointMomentOptions,
    "combined": CombinedOptions,
    "simclr": SimCLROptions,
    "barlowtwins": BarlowTwinsOptions,
    "byol": BYOLOptions,
}
