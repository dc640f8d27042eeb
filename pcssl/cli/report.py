"""pcssl report"""

from typing import Annotated

from typer import Argument, Option

from pcssl.cli.data_options import Features, Labels, Scale, Up, Variant
from pcssl.cli.terminal import Device, ForceFlag, JsonFlag, print_result, reporting
from pcssl.errors import printable

_SPLIT_HELP = "[default: train for an encoder; for a head, what it was scored on]"


def report(
    runs: Annotated[
        list[str], Argument(metavar="RUN...", help="Run folders, finished or not, or model files.")
    ],
    out: Annotated[
        str | None, Option(metavar="FILE.html", help="The page. [default: a new report.html]")
    ] = None,
    data: Annotated[
        str | None,
        Option("--data", metavar="DATA", help="What the pictures show. [default: each run's own]"),
    ] = None,
    labels: Labels = None,
    up: Up = None,
    scale: Scale = None,
    features: Features = None,
    variant: Variant = None,
    split: Annotated[str | None, Option(metavar="train|validation|test", help=_SPLIT_HELP)] = None,
    clouds: Annotated[int, Option(metavar="N", help="The most to embed for each run.")] = 1000,
    image_format: Annotated[
        str, Option("--format", metavar="png|svg|pdf", help="Of the figures' files.")
    ] = "png",
    device: Device = "auto",
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Set runs side by side on one HTML page, and save its figures."""
    with reporting():
        from pcssl.data import DataOptions
        from pcssl.workflows.report import write_report

        result = write_report(
            runs,
            out,
            data=data,
            options=DataOptions.checked(
                labels=labels, up=up, scale=scale, features=features, variant=variant
            ),
            split=split,
            clouds=clouds,
            image_format=image_format,
            device=device,
            force=force,
        )
    figures = (
        f", and {len(result.figures)} figures in {result.figures[0].parent}"
        if result.figures
        else ""
    )
    print_result(result.to_json(), printable(f"Saved {result.path}{figures}"), as_json)
