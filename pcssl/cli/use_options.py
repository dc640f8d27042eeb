"""What embed, search and predict share."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from pcssl.cli.terminal import print_result
from pcssl.errors import PcsslError

if TYPE_CHECKING:
    from pcssl.workflows.use import Outcome

# 1 is an error, after which there is no result, and 2 a wrong command line.
SOME_SKIPPED = 3


class SplitName(StrEnum):
    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"


Paths = Annotated[list[str], Argument(metavar="PATH...", help="Files, folders or data sets.")]
Points = Annotated[
    str | None,
    Option(metavar="N|all", help="The most points to take of each. [default: the model's]"),
]
Split = Annotated[SplitName | None, Option(help="Of a data set, the only split to read.")]
# The model sets these. They are taken where they agree with it.
Fixed = Annotated[str | None, Option(hidden=True)]


def parse_points(text: str | None) -> Any:
    word = text and text.strip().lower()
    if word is None or word == "all":
        return word
    try:
        return int(word)
    except ValueError:
        raise PcsslError(f"--points is {text!r}. Pass a whole number, or all.") from None


def finish(result: "Outcome", text: str, as_json: bool) -> None:
    print_result(result.to_json(), text, as_json)
    if result.skipped:
        raise Exit(SOME_SKIPPED)
