"""The shapes of a collection that are most like each query."""

from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from pcssl.data.clouds import Indices, Skipped
from pcssl.data.dataset import nothing_usable
from pcssl.data.given import Given, items_of
from pcssl.data.reader import Reader
from pcssl.data.rows import Array, pieces
from pcssl.encoders.base import Encoder
from pcssl.errors import PcsslError
from pcssl.model.collection import Collection, cached_collection
from pcssl.model.embedding import Embedded, embedded, joined

# Scores are rounded, so that equal shapes tie however the products were batched.
_DECIMALS = 6
_QUERIES_AT_ONCE = 1024


class Match(NamedTuple):
    """`score` is the cosine of the two embeddings: 1 for the same shape."""

    name: str
    score: float


class Neighbors(NamedTuple):
    """A query's name and its matches, the best first."""

    query: str
    matches: list[Match]


def searched(
    encoder: Encoder, reader: Reader, queries: Given, collection: Given, top: int
) -> Iterator[Neighbors]:
    """The reader's split and table of labels apply to the collection."""
    if top < 1:
        raise PcsslError(f"--top is {top}. Pass 1 or more.")
    found = _collection(encoder, reader, collection)
    if _is_one_path(queries, collection) and not (reader.split or reader.options.variant):
        batches = _as_queries(found)
    else:
        options = reader.options.model_copy(update={"labels": None, "variant": None})
        batches = embedded(encoder, replace(reader, split=None, options=options), queries)
    for batch in batches:
        rows, scores = nearest_rows(batch.embeddings, found.embeddings, top)
        for query, places, cosines in zip(batch.names, rows, scores.tolist(), strict=True):
            yield Neighbors(query, [*map(Match, (found.names[row] for row in places), cosines)])


def _is_one_path(first: Given, second: Given) -> bool:
    paths = [each for each in (first, second) if isinstance(each, str | PathLike)]
    return len(paths) == 2 and len(set(items_of(paths))) == 1


def _as_queries(found: Collection) -> Iterator[Embedded]:
    for start in range(0, len(found.names), _QUERIES_AT_ONCE):
        rows = slice(start, start + _QUERIES_AT_ONCE)
        yield Embedded(found.names[rows], found.embeddings[rows])


def nearest_rows(
    queries: NDArray[np.float32], collection: Array, top: int
) -> tuple[Indices, NDArray[np.float64]]:
    """For (Q, F) queries, the best rows of an (S, F) collection and their cosines, both (Q, top).

    Of rows that tie, the first comes first. The collection is read a piece at a time.
    """
    asked, scale, count = _unit(queries), 10**_DECIMALS, len(collection)
    best = torch.empty(len(asked), 0, dtype=torch.int64)
    for piece in pieces(collection):
        scores = (asked @ _unit(collection[piece]).T * scale).round().long()
        # One number orders by score and then by row.
        ranks = scores * count + (count - 1 - torch.arange(*piece.indices(count)))
        best = torch.cat([best, ranks], dim=1)
        best = best.topk(min(top, best.shape[1]), dim=1).values
    whole, remainder = np.divmod(best.numpy(), count)
    return count - 1 - remainder, whole / scale


def _unit(embeddings: NDArray[np.float32]) -> torch.Tensor:
    values = torch.from_numpy(embeddings).double()
    return values.div_(values.norm(dim=1, keepdim=True).clamp(min=1e-300))


def _collection(encoder: Encoder, reader: Reader, given: Given) -> Collection:
    skipped: list[Skipped] = []
    reading = replace(reader, on_skip=skipped.append)
    if isinstance(given, str | PathLike):
        found = cached_collection(encoder, reading, next(items_of(given)).name)
    else:
        found = Collection(*joined(embedded(encoder, reading, given), encoder.out_features))
    if not found.names:
        raise nothing_usable("The collection", skipped)
    for each in skipped:
        reader.on_skip(each)
    return found
