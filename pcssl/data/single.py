"""Reading one file."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pcssl.data.features import feature_values, find_features, lacking
from pcssl.data.options import DataOptions
from pcssl.data.readers import read_shapes
from pcssl.data.readers.shape import Shape, UnreadableError
from pcssl.errors import PcsslError

logger = logging.getLogger(__name__)


def read_points(
    path: str | PathLike[str], features: str | Sequence[str] | None = None
) -> NDArray[np.float64]:
    """Return every finite point or vertex of a file, in its own units, as (N, 3 or more).

    Args:
        path: a file in any of the formats of docs/data-files.md.
        features: what follows x, y and z, among normals, color (from 0 to 1) and intensity.
            By default it is the file's other values for each point, as they are stored.

    Raises:
        PcsslError: if the file is missing, damaged or empty, or lacks one of the features.
    """
    wanted = DataOptions.checked(features=features).features
    shape = read_shape(path)
    if wanted is None:
        return np.column_stack([shape.xyz, *shape.columns.values()])
    offered = find_features(shape.columns)
    with naming(path):
        for name in (name for name in wanted if name not in offered):
            raise lacking(name, shape.columns)
    return np.hstack([shape.xyz, *(feature_values(n, offered[n], slice(None)) for n in wanted)])


def read_shape(path: str | PathLike[str]) -> Shape:
    """The one shape in a file. Its warnings are logged."""
    with naming(path):
        shapes = list(islice(read_shapes(Path(path).expanduser()), 2))
        if len(shapes) != 1:
            raise UnreadableError(
                f"holds {'several' if shapes else 'no'} clouds, not one. Open it as a data set."
            )
    for warning in shapes[0].warnings:
        logger.warning("Warning: %s %s", path, warning)
    return shapes[0]


@contextmanager
def naming(name: object) -> Iterator[None]:
    """Turn the fault of one file or cloud into an error that names it."""
    try:
        yield
    except UnreadableError as error:
        raise PcsslError(f"{name} {error}") from error
    except OSError as error:
        raise PcsslError(f"Cannot read {name}: {error.strerror}. Check the path.") from error
