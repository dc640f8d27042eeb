"""The options of every command that reads data."""

from typing import Annotated, Any

from typer import Option

DATA_HELP = "A folder of shapes, a benchmark's folder, archive or name, a packed file, or demo."


def _option(flag: str, metavar: str, text: str) -> Any:
    return Option(flag, metavar=metavar, help=text)


Labels = Annotated[
    str | None,
    _option(
        "--labels", "TABLE", "CSV, TSV or XLSX of file, label, and optionally split and group."
    ),
]
Up = Annotated[
    str | None,
    _option("--up", "x|y|z|none", "The files' up axis; none for parts that have no upright."),
]
Scale = Annotated[
    str | None,
    _option("--scale", "unit|keep", "Fit each cloud into the unit sphere, or keep their sizes."),
]
Features = Annotated[
    list[str] | None,
    _option("--features", "NAMES", "Input beside xyz: any of normals, color, intensity."),
]
Sampling = Annotated[
    str | None,
    _option("--sampling", "random|farthest", "farthest spreads the points evenly."),
]
Variant = Annotated[
    str | None,
    _option("--variant", "NAME", "Of a benchmark: modelnet10, pb_t50_rs, area6 and so on."),
]


def point_labels_option(shown: bool = True) -> Any:
    text = "The field, or column from 1, with each point's class."
    return Option("--point-labels", metavar="FIELD", help=text, hidden=not shown)


def ignore_option(shown: bool) -> Any:
    text = "A point label that means no label, as negative ones do. Repeatable."
    return Option("--ignore", metavar="N", min=0, help=text, hidden=not shown)


def block_size_option(shown: bool) -> Any:
    text = "The side of the blocks that scans are cut into, in their units."
    return Option("--block-size", metavar="SIDE", min=0, help=text, hidden=not shown)


PointLabels = Annotated[str | None, point_labels_option()]
