"""From a stream of clouds to their embeddings."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcssl.data.clouds import Clouds
from pcssl.data.given import Given
from pcssl.data.reader import Reader
from pcssl.encoders.base import Encoder
from pcssl.errors import PcsslError, printable
from pcssl.model.inference import encode_clouds
from pcssl.model.pose import Embedder
from pcssl.model.prediction import filled_up


class Embedded(NamedTuple):
    """Some clouds' names, and their (B, F) embeddings."""

    names: list[str]
    embeddings: NDArray[np.float32]


def embedded(encoder: Encoder, reader: Reader, given: Given) -> Iterator[Embedded]:
    for clouds in reader.batches(given):
        yield Embedded(names_of(clouds), embed_clouds(encoder, reader, clouds))


def joined(parts: Iterable[Embedded], width: int) -> Embedded:
    names, rows = [], [np.empty((0, width), np.float32)]
    for part in parts:
        names += part.names
        rows.append(part.embeddings)
    return Embedded(names, np.concatenate(rows))


def embed_clouds(encoder: Encoder, reader: Reader, clouds: Clouds) -> NDArray[np.float32]:
    """The (S, F) embeddings of one of the reader's batches."""
    embedder = Embedder(encoder, reader.preprocessing)
    return finite(encode_clouds(embedder, filled_up(clouds, encoder.min_points)), clouds)


def finite(outputs: NDArray[np.float32], clouds: Clouds) -> NDArray[np.float32]:
    for row in np.flatnonzero(~np.isfinite(outputs).all(axis=1)):
        raise PcsslError(
            f"The model overflows on {printable(names_of(clouds)[row])}. Check that its units and "
            "features are like those of the training data."
        )
    return outputs


def names_of(clouds: Clouds) -> list[str]:
    return list(np.asarray(clouds.names))
