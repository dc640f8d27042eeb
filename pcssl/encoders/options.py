"""Each encoder's options. Nothing here imports torch, so settings are checked at once."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, ValidationError, ValidationInfo, field_validator

from pcssl.errors import PcsslError, nearest_hint
from pcssl.schema import Table

Width = Annotated[int, Field(ge=1, le=16384)]
Widths = Annotated[tuple[Width, ...], Field(min_length=2, max_length=64)]
Neighbors = Annotated[int, Field(ge=1, le=256)]
XyzOrMore = Annotated[Width, Field(ge=3)]


class EncoderOptions(Table):
    """`in_channels` counts xyz, which comes first. The last of the `widths` is the pooled layer."""

    in_channels: Width = 3
    widths: Widths


class DGCNNOptions(EncoderOptions):
    widths: Widths = (64, 64, 128, 256, 1024)
    k: Neighbors = 20
    pooling: Literal["max-mean", "max"] = "max-mean"


class PointNetOptions(EncoderOptions):
    widths: Widths = (64, 64, 64, 128, 1024)


class AlignedPointNetOptions(EncoderOptions):
    in_channels: XyzOrMore = 3
    widths: Widths = (64, 128, 1024)


class DGCNNTrunkOptions(EncoderOptions):
    """The first graph is that of the three channels from `position_channel` on."""

    in_channels: XyzOrMore = 3
    widths: Annotated[tuple[Width, ...], Field(min_length=6, max_length=6)] = (*[64] * 5, 1024)
    k: Neighbors = 20
    position_channel: NonNegativeInt = 0

    @field_validator("position_channel")
    @classmethod
    def _within_input(cls, channel: int, info: ValidationInfo) -> int:
        if channel + 3 > info.data.get("in_channels", channel + 3):
            raise ValueError("three of the in_channels must follow it")
        return channel


class PartDGCNNOptions(DGCNNTrunkOptions):
    k: Neighbors = 40


class PartPointNetOptions(AlignedPointNetOptions):
    widths: Annotated[Widths, Field(min_length=4)] = (64, 128, 128, 512, 2048)


OPTIONS: dict[str, type[EncoderOptions]] = {
    "dgcnn": DGCNNOptions,
    "pointnet": PointNetOptions,
    "pointnet-tnet": AlignedPointNetOptions,
    "dgcnn-partseg": PartDGCNNOptions,
    "dgcnn-semseg": DGCNNTrunkOptions,
    "pointnet-partseg": PartPointNetOptions,
    "pointnet-semseg": AlignedPointNetOptions,
}


def resolve_options(name: str, given: Mapping[str, Any]) -> EncoderOptions:
    known = OPTIONS[name].model_fields
    for key in given.keys() - known.keys():
        raise PcsslError(
            f"The encoder '{name}' has no option '{key}'.{nearest_hint(key, known)} "
            f"Its options are: {', '.join(known)}."
        )
    try:
        return OPTIONS[name].model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        raise PcsslError(
            f"The option '{fault['loc'][0]}' of the encoder '{name}' cannot be "
            f"{fault['input']!r}. {fault['msg']}."
        ) from None
