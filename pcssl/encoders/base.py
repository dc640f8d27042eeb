"""What every encoder has."""

from typing import Any, NamedTuple

from torch import Tensor, nn

from pcssl.encoders.options import EncoderOptions


class Encoder(nn.Module):
    """Maps clouds (B, N, C) of `min_points` or more to features (B, `out_features`)."""

    def __init__(self, options: EncoderOptions, out_features: int, min_points: int = 1) -> None:
        super().__init__()
        self.options: dict[str, Any] = options.model_dump(mode="json")
        self.in_channels = options.in_channels
        self.out_features, self.min_points = out_features, min_points

    def forward(self, clouds: Tensor) -> Tensor:
        return self.encode(self.checked(clouds))

    def checked(self, clouds: Tensor) -> Tensor:
        """The clouds in the weights' dtype, if their shape fits."""
        if clouds.ndim != 3 or clouds.shape[2] != self.in_channels:
            raise ValueError(
                f"clouds must have shape (B, N, {self.in_channels}), not {tuple(clouds.shape)}"
            )
        if clouds.shape[1] < self.min_points:
            raise ValueError(
                f"this encoder needs at least {self.min_points} points, not {clouds.shape[1]}"
            )
        return clouds.to(next(self.parameters()).dtype)

    def encode(self, clouds: Tensor) -> Tensor:
        raise NotImplementedError


class PointFeatures(NamedTuple):
    per_cloud: Tensor
    per_point: list[Tensor]
    penalty: Tensor | None = None


class Trunk(Encoder):
    """An encoder that also gives `point_features` channels for each point, for segmentation."""

    def __init__(
        self, options: EncoderOptions, out_features: int, point_features: int, min_points: int = 1
    ) -> None:
        super().__init__(options, out_features, min_points)
        self.point_features = point_features

    def describe(self, clouds: Tensor) -> PointFeatures:
        raise NotImplementedError

    def encode(self, clouds: Tensor) -> Tensor:
        return self.describe(clouds).per_cloud
