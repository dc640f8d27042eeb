"""pcssl predict"""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from pcssl.cli.data_options import Labels, Up, Variant, block_size_option
from pcssl.cli.terminal import MODEL_ARGUMENT, Device, ForceFlag, JsonFlag, reporting
from pcssl.cli.use_options import Fixed, Paths, Points, Split, finish, parse_points
from pcssl.errors import printable

if TYPE_CHECKING:
    from pcssl.workflows.predict import PredictResult

_OUT_HELP = "A classifier's CSV file; a segmenter's folder, or for one shape its PLY file."


def predict(
    model: Annotated[str, MODEL_ARGUMENT],
    paths: Paths,
    out: Annotated[str | None, Option(metavar="PATH", help=_OUT_HELP)] = None,
    category: Annotated[
        str | None, Option(metavar="NAME", help="Of the shapes, for part segmentation.")
    ] = None,
    block_size: Annotated[float | None, block_size_option(shown=True)] = None,
    points: Points = None,
    split: Split = None,
    device: Device = "auto",
    labels: Labels = None,
    up: Up = None,
    variant: Variant = None,
    scale: Fixed = None,
    features: Fixed = None,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Classify each shape, or label every one of its points."""
    with reporting():
        from pcssl.data import DataOptions
        from pcssl.workflows import predict as workflow

        options = DataOptions.checked(
            labels=labels, up=up, variant=variant, scale=scale, features=features
        )
        result = workflow.predict(
            model,
            paths,
            out,
            options,
            category=category,
            block_size=block_size,
            points=parse_points(points),
            split=split and split.value,
            device=device,
            force=force,
        )
    finish(result, _text(result), as_json)


def _text(result: "PredictResult") -> str:
    if found := result.predictions:
        labels = list(map(printable, found.labels))
        width, rows = (
            max(map(len, labels)),
            zip(labels, found.probabilities, found.names, strict=True),
        )
        return "\n".join(
            f"{label:{width}}  {row.max():6.1%}  {printable(name)}" for label, row, name in rows
        )
    lines = [
        printable(f"Saved {file}: {sum(points.values()):,} points in {len(points)} classes.")
        for _, file, points in result.files
    ]
    return "\n".join(lines) or f"Saved {result.out}: the classes of {result.clouds:,} clouds."
