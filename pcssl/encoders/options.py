"""Each encoder's options. Nothing here imports torch, so settings are checked at once."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from pcssl.errors import PcsslError, nearest_hint
from pcssl.schema import Table

Width = Annotated[int, Field(ge=1, le=16384)]
Widths = Annotated[tuple[Width, ...], Field(min_length=2, max_length=64)]


class EncoderOptions(Table):
    """`in_channels` counts xyz, which comes first. The last of the `widths` is the pooled layer."""

    in_channels: Width = 3
    widths: Widths


class DGCNNOptions(EncoderOptions):
    widths: Widths = (64, 64, 128, 256, 1024)
    k: Annotated[int, Field(ge=1, le=256)] = 20
    pooling: Literal["max-mean", "max"] = "max-mean"


class PointNetOptions(EncoderOptions):
    widths: Widths = (64, 64, 64, 128, 1024)


class AlignedPointNetOptions(EncoderOptions):
    in_channels: Annotated[Width, Field(ge=3)] = 3
    widths: Widths = (64, 128, 1024)


OPTIONS: dict[str, type[EncoderOptions]] = {
    "dgcnn": DGCNNOptions,
    "pointnet": PointNetOptions,
    "pointnet-tnet": AlignedPointNetOptions,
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
