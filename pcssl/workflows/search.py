"""The nearest shapes to each query, as a list or a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pcssl.data import DataOptions
from pcssl.data.clouds import Skipped
from pcssl.data.sources import is_name
from pcssl.data.writers.tables import text_cell, write_csv
from pcssl.errors import PcsslError, printable
from pcssl.model.pretrained import Model, Points
from pcssl.model.search import Neighbors, searched
from pcssl.workflows.use import Outcome, Paths, at_least_one, listed, loaded, output_file


@dataclass(frozen=True)
class SearchResult(Outcome):
    """`results` is empty if they were written to a file."""

    results: list[Neighbors]

    def to_json(self) -> dict[str, Any]:
        results = [
            {"query": query, "matches": [match._asdict() for match in matches]}
            for query, matches in self.results
        ]
        return super().to_json() | ({} if self.out else {"results": results})


def search(
    model: Model | str | Path,
    queries: Paths,
    collection: str | Path,
    options: DataOptions | None = None,
    *,
    top: int = 5,
    out: str | Path | None = None,
    points: Points = None,
    split: str | None = None,
    device: str = "auto",
    force: bool = False,
    progress: bool = True,
) -> SearchResult:
    """Find each query's `top` nearest shapes, as `pcssl search` does. Bad files are skipped.

    `collection` is a folder or another data set, whose embeddings are cached; `split` is of it.
    `out` is a CSV file. The other arguments are those of `pcssl.embed`.
    """
    model, given, skipped = loaded(model, device), listed(queries), list[Skipped]()
    model.description.require_whole_shapes()
    reader = model.reader(points, options, split, progress, skipped.append)
    # Before the collection is encoded, which may take minutes.
    if given and not any(is_name(each) or Path(each).expanduser().exists() for each in given):
        raise PcsslError(f"The query {printable(given[0])} does not exist. Check the path.")
    asked = given[0] if len(given) == 1 else given
    found = at_least_one(searched(model.encoder, reader, asked, collection, top), skipped)
    if out is None:
        results = list(found)
        return SearchResult(results, out=None, clouds=len(results), skipped=skipped)
    out = output_file(out, [".csv"], force, [*given, str(collection), reader.options.labels])
    count = 0

    def rows() -> Iterator[tuple[str, ...]]:
        nonlocal count
        for query, matches in found:
            count += 1
            for rank, (name, score) in enumerate(matches, start=1):
                yield text_cell(query), str(rank), text_cell(name), f"{score:.6f}"

    write_csv(out, ["query", "rank", "name", "score"], rows())
    return SearchResult([], out=out, clouds=count, skipped=skipped)
