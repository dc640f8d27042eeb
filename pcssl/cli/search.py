"""pcssl search"""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from pcssl.cli.data_options import DATA_HELP, Labels, Up, Variant
from pcssl.cli.terminal import MODEL_ARGUMENT, Device, ForceFlag, JsonFlag, reporting
from pcssl.cli.use_options import Fixed, Points, Split, finish, parse_points
from pcssl.errors import printable

if TYPE_CHECKING:
    from pcssl.workflows.search import SearchResult


def search(
    model: Annotated[str, MODEL_ARGUMENT],
    queries: Annotated[list[str], Argument(metavar="QUERY...", help="Files or folders.")],
    collection: Annotated[str, Option("--in", metavar="DATA", help=DATA_HELP)],
    top: Annotated[
        int, Option("--top", "-k", min=1, metavar="N", help="Matches for each query.")
    ] = 5,
    out: Annotated[str | None, Option(metavar="FILE", help="Write the matches as CSV.")] = None,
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
    """Find the shapes that are most like each query."""
    with reporting():
        from pcssl.data import DataOptions
        from pcssl.workflows import search as workflow

        options = DataOptions.checked(
            labels=labels, up=up, variant=variant, scale=scale, features=features
        )
        result = workflow.search(
            model,
            queries,
            collection,
            options,
            top=top,
            out=out,
            points=parse_points(points),
            split=split and split.value,
            device=device,
            force=force,
        )
    finish(result, _text(result), as_json)


def _text(result: "SearchResult") -> str:
    if result.out:
        return f"Saved {result.out}: the matches of {result.clouds:,} queries."
    lines = []
    for query, matches in result.results:
        lines.append(printable(query))
        lines += [f"  {score:9.6f}  {printable(name)}" for name, score in matches]
    return "\n".join(lines)
