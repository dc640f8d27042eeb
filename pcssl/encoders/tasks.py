"""An encoder with its published head: a classifier of clouds, or of their points."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from pcssl.encoders.base import Encoder, Trunk
from pcssl.encoders.layers import Linear, LinearNorm
from pcssl.ops import Draw, dropout


class Hidden(NamedTuple):
    """A hidden layer: linear map, BatchNorm, activation and dropout."""

    width: int
    dropout: float = 0.0
    bias: bool = False
    drops_before_norm: bool = False


class HeadShape(NamedTuple):
    hidden: tuple[Hidden, ...]
    slope: float = 0.0
    last_bias: bool = True
    category_width: int | None = None  # of a layer on the one-hot category, if there is one


_DGCNN = HeadShape((Hidden(512, 0.5), Hidden(256, 0.5, bias=True)), slope=0.2)
_THREE_LAYER = HeadShape((Hidden(512, bias=True), Hidden(256, 0.3, True, drops_before_norm=True)))

# By the encoder's name. A segmentation trunk classifies whole clouds with its family's head.
CLASSIFIER_HEADS = {
    "dgcnn": _DGCNN,
    "dgcnn-partseg": _DGCNN,
    "dgcnn-semseg": _DGCNN,
    "pointnet": HeadShape((Hidden(512, 0.5),)),
    "pointnet-tnet": _THREE_LAYER,
    "pointnet-partseg": _THREE_LAYER,
    "pointnet-semseg": _THREE_LAYER,
}
SEGMENTER_HEADS = {
    "dgcnn-partseg": HeadShape((Hidden(256, 0.5), Hidden(256, 0.5), Hidden(128)), 0.2, False, 64),
    "dgcnn-semseg": HeadShape((Hidden(512), Hidden(256, 0.5)), 0.2, False),
    "pointnet-partseg": HeadShape(tuple(Hidden(width, bias=True) for width in (256, 256, 128))),
    "pointnet-semseg": HeadShape(tuple(Hidden(width, bias=True) for width in (512, 256, 128))),
}


class Prediction(NamedTuple):
    logits: Tensor
    """(B, classes) or (B, N, classes)."""
    penalty: Tensor | None = None
    """(B,): how far a feature T-Net is from orthogonal. PointNet's loss adds it, times 0.001."""


class Head(nn.Module):
    def __init__(self, in_features: int, classes: int, shape: HeadShape) -> None:
        super().__init__()
        self.shape = shape
        widths = [in_features, *(layer.width for layer in shape.hidden)]
        self.hidden = nn.ModuleList(
            LinearNorm(*sizes, shape.slope, layer.bias)
            for sizes, layer in zip(pairwise(widths), shape.hidden, strict=True)
        )
        self.last = Linear(widths[-1], classes, shape.last_bias)

    def forward(
        self, per_cloud: Tensor, per_point: Sequence[Tensor] = (), draw: Draw | None = None
    ) -> Tensor:
        """With `per_point` features, each point gets its cloud's features followed by its own."""
        layers = cast(list[LinearNorm], list(self.hidden))
        rates = [hidden.dropout * self.training for hidden in self.shape.hidden]
        x, done = per_cloud, 0
        if per_point:
            # One operator runs the layers up to the first dropout, if they are frozen alike.
            done = next((number for number, rate in enumerate(rates, 1) if rate), len(rates))
            done = done if len({layer.norm.training for layer in layers}) == 1 else 1
            x = layers[0].on_points(per_cloud, per_point, layers[1:done])
            x = dropout(x, rates[done - 1], draw, done - 1)
        for number in range(done, len(layers)):
            drop = partial(dropout, rate=rates[number], draw=draw, layer=number)
            if self.shape.hidden[number].drops_before_norm and self.training:
                x = layers[number].with_step_before_norm(x, drop)
            else:
                x = drop(layers[number](x))
        logits: Tensor = self.last(x)
        return logits


class Classifier(nn.Module):
    """Clouds (B, N, C) to a Prediction for each."""

    def __init__(self, encoder: Encoder, classes: int, shape: HeadShape) -> None:
        super().__init__()
        self.encoder, self.head = encoder, Head(encoder.out_features, classes, shape)

    def forward(self, clouds: Tensor, draw: Draw | None = None) -> Prediction:
        return Prediction(self.head(self.encoder(clouds), draw=draw))


class Segmenter(nn.Module):
    """Clouds (B, N, C), each of one of `categories` if there are any, to a Prediction per point."""

    def __init__(self, encoder: Trunk, classes: int, shape: HeadShape, categories: int = 0) -> None:
        super().__init__()
        self.encoder, self.categories = encoder, categories
        self.category: nn.Module = nn.Identity()
        width = categories
        if categories and shape.category_width:
            width = shape.category_width
            self.category = LinearNorm(categories, width, shape.slope)
        self.head = Head(encoder.out_features + width + encoder.point_features, classes, shape)

    def forward(
        self, clouds: Tensor, category: Tensor | None = None, draw: Draw | None = None
    ) -> Prediction:
        if (category is None) != (self.categories == 0):
            raise ValueError(
                f"this network has {self.categories} categories: pass one per cloud, or none"
            )
        per_cloud, per_point, penalty = self.encoder.describe(self.encoder.checked(clouds))
        if category is not None:
            one_hot = category[:, None] == torch.arange(self.categories, device=category.device)
            per_cloud = torch.cat([per_cloud, self.category(one_hot.to(per_cloud.dtype))], dim=1)
        return Prediction(self.head(per_cloud, per_point, draw), penalty)
