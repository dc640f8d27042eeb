"""pcssl embed"""

from typing import Annotated

from typer import Option

from pcssl.cli.data_options import Labels, Up, Variant
from pcssl.cli.terminal import MODEL_ARGUMENT, Device, ForceFlag, JsonFlag, reporting
from pcssl.cli.use_options import Fixed, Paths, Points, Split, finish, parse_points


def embed(
    model: Annotated[str, MODEL_ARGUMENT],
    paths: Paths,
    out: Annotated[
        str, Option(metavar="FILE", help="An NPZ or CSV file of names and embeddings.")
    ] = "embeddings.npz",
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
    """Write an embedding of each shape."""
    with reporting():
        from pcssl.data import DataOptions
        from pcssl.workflows import embed as workflow

        options = DataOptions.checked(
            labels=labels, up=up, variant=variant, scale=scale, features=features
        )
        result = workflow.embed(
            model,
            paths,
            out,
            options,
            points=parse_points(points),
            split=split and split.value,
            device=device,
            force=force,
        )
    text = f"Saved {result.out}: {result.clouds:,} x {result.features:,} embeddings, with names."
    finish(result, text, as_json)
