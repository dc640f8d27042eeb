"""pcssl import"""

from enum import StrEnum
from typing import Annotated, Any

from typer import Argument, Option

from pcssl.cli.terminal import JsonFlag, print_result, reporting
from pcssl.errors import printable


class Pooling(StrEnum):
    MAX = "max"
    MAX_MEAN = "max-mean"


def import_checkpoint(
    checkpoint: Annotated[
        str, Argument(metavar="CHECKPOINT", help="Of dgcnn.pytorch, CrossPoint, OcCo or STRL.")
    ],
    out: Annotated[str, Option(metavar="MODEL", help="The model file to write.")],
    k: Annotated[
        int | None,
        Option("--k", metavar="K", help="A DGCNN's neighbours. [default: 20; 40 for parts]"),
    ] = None,
    pooling: Annotated[Pooling | None, Option(help="[default: max-mean; max for OcCo's]")] = None,
    class_names: Annotated[
        str, Option(metavar="NAMES", help="Of the head's outputs, in order, between commas.")
    ] = "",
    variant: Annotated[
        str | None, Option(metavar="NAME", help="The area that it was trained without: area6.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace the file at --out.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Convert another project's DGCNN or PointNet checkpoint into a model file."""
    with reporting():
        from pcssl.workflows import importing

        result = importing.import_checkpoint(
            checkpoint,
            out,
            k=k,
            pooling=pooling and pooling.value,
            class_names=[name.strip() for name in class_names.split(",") if name.strip()],
            variant=variant,
            force=force,
        )
    print_result(result.to_json(), _text(result.to_json()), as_json)


def _text(found: dict[str, Any]) -> str:
    head = f"a head for {found['task']}" if found["classes"] else "no head"
    lines = [
        f"Found {found['encoder']} on {', '.join(found['inputs'])} with {head}, and filled all "
        f"{found['layers']} layers."
    ]
    if found["stated"]:
        lines.append("pcssl exported it, so it states its options, preprocessing and classes.")
    elif found["k"]:
        lines.append(
            f"Took k = {found['k']} and {found['pooling']} pooling, which no file states; --k and "
            "--pooling change them."
        )
    if found["classes"] and not found["stated"]:
        names = f"those of {found['classes_of']}" if found["classes_of"] else "numbered or as given"
        lines.append(f"Its {found['classes']} classes are {names}; --class-names renames them.")
    if found["left_out"]:
        lines.append(f"Left out: {printable(', '.join(found['left_out']))}.")
    return "\n".join([*lines, f"Saved {found['model']}"])
