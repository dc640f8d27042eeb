"""Each method's settings. A weight of 0 switches its term off."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from pcssl.encoders.options import Width
from pcssl.schema import Table

MomentWeighting = Literal["per-order", "printed"]
Negatives = Literal["both-views", "other-view"]
Regularizer = Literal["squared", "entropy", "none"]

_Order = Annotated[int, Field(ge=2, le=64)]


class MethodOptions(Table):
    """What every method has: whether the views share one pass, and so its batch statistics."""

    shared_pass: bool = True


class PointMomentOptions(MethodOptions):
    hidden_width: Width = 1024
    embedding_width: Width = 512
    invariance_weight: NonNegativeFloat = 1.0
    redundancy_weight: NonNegativeFloat = 0.5
    orders: tuple[_Order, ...] = (2, 3)
    order_weights: tuple[NonNegativeFloat, ...] = ()
    weighting: MomentWeighting = "per-order"
    branch: Literal["random", "both"] = "random"

    @property
    def active_orders(self) -> dict[int, float]:
        """The weight of each order that is switched on."""
        weights = self.order_weights or (1.0,) * len(self.orders)
        pairs = zip(self.orders, weights, strict=True)
        return {order: weight for order, weight in pairs if weight and self.redundancy_weight}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.orders)) < len(self.orders):
            raise ValueError(f"orders {list(self.orders)} has a repeat; list each order once")
        if self.orders and max(self.orders) > self.embedding_width:
            raise ValueError(
                f"order {max(self.orders)} needs an embedding_width of at least that, "
                f"not {self.embedding_width}"
            )
        if len(self.order_weights) not in (0, len(self.orders)):
            raise ValueError(
                f"order_weights must be empty or have one entry for each of {list(self.orders)}"
            )
        if not (self.invariance_weight or self.active_orders):
            raise ValueError("every loss term is off; give one a weight above 0")
        return self


class PointSmileOptions(MethodOptions):
    hidden_width: Width = 512
    embedding_width: Width = 256
    clusters: Annotated[Width, Field(ge=2)] = 256
    feature_weight: NonNegativeFloat = 1.0
    class_weight: NonNegativeFloat = 1.0
    regularizer_weight: NonNegativeFloat = 0.005
    regularizer: Regularizer = "squared"
    feature_temperature: PositiveFloat = 0.1
    class_temperature: PositiveFloat = 0.1
    negatives: Negatives = "both-views"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.feature_weight or self.class_weight):
            raise ValueError("feature_weight and class_weight are both 0; raise one of them")
        return self


OPTIONS: dict[str, type[MethodOptions]] = {
    "pointsmile": PointSmileOptions,
    "pointmoment": PointMomentOptions,
}
