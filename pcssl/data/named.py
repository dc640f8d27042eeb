"""Shapes and sampled clouds under the names that results are reported by."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcssl.data.catalog import Catalog, texts
from pcssl.data.clouds import Clouds
from pcssl.data.preprocessing import Preprocessing
from pcssl.data.readers import read_shapes
from pcssl.data.readers.shape import Shape, UnreadableError
from pcssl.data.sampling import NO_EXTENT, Sampled, Sampler
from pcssl.errors import printable

logger = logging.getLogger(__name__)


class Whole(NamedTuple):
    """A shape with all its points, how it is to be treated, and its class in its data set."""

    name: str
    shape: Shape
    preprocessing: Preprocessing
    class_name: str | None = None

    def sampled(self, points: int, sampling: str) -> Clouds:
        """`points` of it, as a data set stores them: not yet turned or scaled."""
        sampled = Sampler(points, sampling, self.preprocessing.features).sample(self.shape)
        return named_clouds([(self.name, sampled)])


def read_whole(
    name: str, path: Path, preprocessing: Preprocessing, class_name: str | None = None
) -> Iterator[Whole]:
    """The shape in a file, or each of a stack."""
    shapes = read_shapes(path)
    start = list(islice(shapes, 2))
    if not start:
        raise UnreadableError("holds no points.")
    for number, shape in enumerate(chain(start, shapes)):
        if (shape.xyz == shape.xyz[0]).all():
            raise UnreadableError(NO_EXTENT)
        warn_of(name, shape.warnings)
        yield Whole(_numbered(name, number, len(start)), shape, preprocessing, class_name)


def named_clouds(sampled: Sequence[tuple[str, Sampled]]) -> Clouds:
    records = np.concatenate([each.records for _, each in sampled])
    fields = {name: records[name] for name in records.dtype.names or ()}
    counts = ((name, len(each.facts)) for name, each in sampled)
    return Clouds(
        fields.pop("xyz"),
        point_fields=fields,
        names=texts([_numbered(name, n, count) for name, count in counts for n in range(count)]),
        facts=np.concatenate([each.facts for _, each in sampled]),
    )


def full_names(source: str, catalog: Catalog) -> Callable[[str], str]:
    """From a name within a data set to one that says where it is: for a file, its path."""
    folder = Path(source)

    def full_name(name: str) -> str:
        path = catalog.file_of and catalog.file_of(name)
        return str(
            path if path and path.is_relative_to(folder) and folder.is_dir() else folder / name
        )

    return full_name


def _numbered(name: str, number: int, count: int) -> str:
    return f"{name}#{number}" if count > 1 else name


def warn_of(name: str, warnings: Iterable[str]) -> None:
    for warning in warnings:
        logger.warning(printable(f"Warning: {name} {warning}"))
