"""What a user can say about how data is read."""

import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, ValidationError

from pcssl.errors import PcsslError
from pcssl.schema import Table

Feature = Literal["normals", "color", "intensity"]
# In the order in which they follow xyz.
FEATURE_CHANNELS = dict(zip(get_args(Feature), (3, 3, 1), strict=True))
_SPELLINGS = {
    "normal": "normals",
    "colour": "color",
    "colours": "color",
    "colors": "color",
    "rgb": "color",
}
# Kept of each file, unless more are asked for.
STORED_POINTS = 2048


def _lower(word: Any) -> Any:
    return word.strip().lower() if isinstance(word, str) else word


def _feature_names(given: Any) -> Any:
    """Take a list or "normals, colour", and put it in the order of the channels."""
    if not isinstance(given, str | list | tuple):
        return given
    words = re.findall(r"[^\s,+]+", given if isinstance(given, str) else ",".join(map(str, given)))
    names = {_SPELLINGS.get(word, word) for word in map(str.lower, words)} - {"none", "xyz"}
    return (*(name for name in FEATURE_CHANNELS if name in names), *names - FEATURE_CHANNELS.keys())


Up = Annotated[Literal["x", "y", "z", "none"], BeforeValidator(_lower)]
Scale = Annotated[Literal["unit", "keep"], BeforeValidator(_lower)]
Sampling = Annotated[Literal["random", "farthest"], BeforeValidator(_lower)]
Features = Annotated[tuple[Feature, ...], BeforeValidator(_feature_names)]
Name = Annotated[str, BeforeValidator(lambda name: _lower(str(name)))]


class DataOptions(Table):
    """What is left at None comes from the model or from the data. docs/data.md has the rules."""

    labels: Annotated[str, BeforeValidator(str)] | None = None
    up: Up | None = None
    scale: Scale | None = None
    features: Features | None = None
    sampling: Sampling | None = None
    point_labels: Name | None = None
    variant: Name | None = None

    @classmethod
    def checked(cls, **given: Any) -> Self:
        """Build from a user's values, with a PcsslError for a wrong one."""
        try:
            return cls(**given)
        except ValidationError as error:
            fault = error.errors()[0]
            flag = str(fault["loc"][0]).replace("_", "-")
            rule = fault["msg"].replace("Input should", "It should")
            raise PcsslError(f"--{flag} cannot be {fault['input']!r}. {rule}.") from None


def channel_count(features: tuple[str, ...]) -> int:
    """The width of an encoder's input."""
    return 3 + sum(FEATURE_CHANNELS[name] for name in features)
