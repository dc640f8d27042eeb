"""pcssl data"""

import shlex
from typing import Annotated

from typer import Argument, Option, Typer

from pcssl.cli.data_options import (
    DATA_HELP,
    Features,
    Labels,
    PointLabels,
    Sampling,
    Scale,
    Up,
    Variant,
)
from pcssl.cli.terminal import JsonFlag, print_result, reporting
from pcssl.recipes.tables import parse_assignment

app = Typer(help="Inspect, draw, pack and fetch data.", no_args_is_help=True, rich_markup_mode=None)

Data = Annotated[str, Argument(metavar="DATA", help=DATA_HELP)]
Force = Annotated[bool, Option("--force", help="Replace the file that --out names.")]


@app.command()
def info(
    data: Data,
    labels: Labels = None,
    up: Up = None,
    scale: Scale = None,
    features: Features = None,
    sampling: Sampling = None,
    point_labels: PointLabels = None,
    variant: Variant = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what was found: counts, classes, sizes, duplicates, and what was left out."""
    with reporting():
        from pcssl.cli.summary_text import summary_text
        from pcssl.data import DataOptions, open_data
        from pcssl.data.summary import summarize

        options = DataOptions.checked(
            labels=labels,
            up=up,
            scale=scale,
            features=features,
            sampling=sampling,
            point_labels=point_labels,
            variant=variant,
        )
        summary = summarize(open_data(data, options))
    print_result(summary.to_json(), summary_text(summary), as_json)


@app.command()
def preview(
    data: Data,
    out: Annotated[
        str | None,
        Option(metavar="FILE", help="PNG, JPEG, SVG or PDF. [default: a new preview.png]"),
    ] = None,
    clouds: Annotated[int, Option(metavar="N", help="How many to draw.")] = 6,
    method: Annotated[
        str | None, Option(metavar="NAME", help="Whose views. [default: pointsmile]")
    ] = None,
    recipe: Annotated[
        str | None, Option(metavar="NAME|FILE", help="Draw this recipe's views.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Picks the clouds and the views.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="As for pretrain.")
    ] = None,
    labels: Labels = None,
    up: Up = None,
    scale: Scale = None,
    features: Features = None,
    sampling: Sampling = None,
    variant: Variant = None,
    force: Force = False,
    as_json: JsonFlag = False,
) -> None:
    """Draw a few clouds with their easy and hard views, to check the up axis."""
    with reporting():
        from pcssl.workflows.preview import preview

        flags = {"method": method, "seed": seed, "labels": labels, "up": up, "scale": scale}
        flags |= {"sampling": sampling, "variant": variant}
        settings = dict(map(parse_assignment, assignments or ()))
        settings |= {key: v for key, v in {**flags, "features": features}.items() if v is not None}
        path, names, axis = preview(
            data, out, clouds=clouds, recipe=recipe, settings=settings, force=force
        )
    fields = {"file": str(path), "clouds": len(names), "names": names, "up": axis}
    print_result(fields, f"Drew {len(names)} clouds with --up {axis} in {path}", as_json)


@app.command()
def pack(
    data: Data,
    out: Annotated[str, Option(metavar="FILE.h5", help="The packed file.")],
    points: Annotated[
        int | None, Option(min=1, metavar="N", help="Kept of each cloud. [default: 2048 of a file]")
    ] = None,
    labels: Labels = None,
    up: Up = None,
    scale: Scale = None,
    features: Features = None,
    sampling: Sampling = None,
    point_labels: PointLabels = None,
    variant: Variant = None,
    force: Force = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a data set as one HDF5 file, with its labels, splits and options."""
    with reporting():
        from pcssl.data import DataOptions
        from pcssl.data.packing import pack

        options = DataOptions.checked(
            labels=labels,
            up=up,
            scale=scale,
            features=features,
            sampling=sampling,
            point_labels=point_labels,
            variant=variant,
        )
        result = pack(data, out, options, points=points, force=force)
    clouds = sum(result.splits.values())
    text = f"Packed {clouds:,} clouds of {result.points:,} points into {result.path}"
    if result.skipped:
        text += f"\nLeft out {len(result.skipped):,} files; the packed file keeps their list."
    print_result(result.to_json(), text, as_json)


@app.command()
def download(
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="Without one, list the choices.")
    ] = None,
    out: Annotated[
        str | None, Option(metavar="FOLDER", help="[default: the cache, where NAME finds it]")
    ] = None,
    mirror: Annotated[
        list[str] | None,
        Option(metavar="URL", help="Use it instead of the known hosts. Repeatable."),
    ] = None,
    accept_terms: Annotated[
        bool, Option("--accept-terms", help="You have accepted the set's terms of use.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Fetch a benchmark's archive and check it. No other command downloads anything."""
    with reporting():
        from pcssl.data.downloads import download
        from pcssl.data.mirrors import DOWNLOADS

        if name is None:
            titles = {
                key: each.title + " (on request)" * bool(each.terms)
                for key, each in DOWNLOADS.items()
            }
            text = "\n".join(f"{key:<22}{title}" for key, title in titles.items())
            return print_result({"benchmarks": titles}, text, as_json)
        path = download(name, out, mirrors=mirror or (), accept_terms=accept_terms)
    text = f"{path} is whole.\nUse it with: --data {shlex.quote(str(path) if out else name)}"
    return print_result({"name": name, "file": str(path)}, text, as_json)
