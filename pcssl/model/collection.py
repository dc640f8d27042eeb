"""The embeddings of a data set, cached so that they cannot go stale.

Each is kept under a hash of the very cloud that the encoder got, in a folder for the encoder's
weights. While no file of the data set has changed, not even the clouds are looked at.
"""

import json
import os
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple, Self
from zipfile import BadZipFile

import numpy as np
import torch

from pcssl import __version__
from pcssl.data.cache import cache_entry
from pcssl.data.clouds import Clouds, Skipped
from pcssl.data.reader import Reader
from pcssl.data.rows import Array, MappedFile, pieces, take
from pcssl.data.sources import locate, state_of
from pcssl.encoders.base import Encoder
from pcssl.files import replacing
from pcssl.model.embedding import embed_clouds, names_of
from pcssl.model.inference import device_of

_INDEX, _VECTORS = "index.npz", "embeddings.bin"
_KEY_BYTES = 16


class Collection(NamedTuple):
    """Names, and (S, F) embeddings that may stay on disk."""

    names: list[str]
    embeddings: Array


@dataclass
class _Index:
    """Attributes:
    keys: of each stored embedding's cloud, with its row.
    state: of the data set when it had these `names`, with their `rows`; "" after an interruption.
    """

    keys: dict[bytes, int] = field(default_factory=dict)
    state: str = ""
    names: list[str] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Path, row_bytes: int) -> Self:
        """An empty index if there is none, or if the cache is damaged."""
        try:
            with np.load(folder / _INDEX) as arrays:
                keys = arrays["keys"].view(f"V{_KEY_BYTES}").tolist()
                fields = json.loads(arrays["texts"].tobytes())
            index = cls({key: row for row, key in enumerate(keys)}, **fields)
            whole = (folder / _VECTORS).stat().st_size >= len(keys) * row_bytes
        except (OSError, ValueError, KeyError, EOFError, BadZipFile):
            return cls()
        return index if whole else cls()

    def write(self, folder: Path) -> None:
        texts = json.dumps({key: value for key, value in vars(self).items() if key != "keys"})
        contents = {"keys": b"".join(self.keys), "texts": texts.encode()}
        with replacing(folder / _INDEX) as scratch, scratch.open("wb") as file:
            keys, rest = (np.frombuffer(content, np.uint8) for content in contents.values())
            np.savez(file, keys=keys, texts=rest)


def cached_collection(encoder: Encoder, reader: Reader, source: str) -> Collection:
    """Encode those clouds of the data set `source` that the cache lacks."""
    record = np.dtype([("embedding", "<f4", (encoder.out_features,))])
    path, how = locate(source), (reader.preprocessing, reader.all_points, reader.split)
    with cache_entry("embeddings", _identity(encoder), path and path.resolve(), how) as folder:
        # Taken first, so that a file that changes meanwhile shows next time.
        state = state_of(source, reader.options, reader.trained_on)
        index = _Index.read(folder, record.itemsize)
        if index.state != state:
            _update(folder, index, record, encoder, reader, source)
            _drop_unused(folder, index, record)
            index.state = state
            index.write(folder)
        stored = MappedFile(folder / _VECTORS).rows(record, "embedding", len(index.keys))
    for skipped in index.skipped:
        reader.on_skip(Skipped(*skipped))
    return Collection(index.names, take(stored, np.array(index.rows, dtype=np.int64)))


def _identity(encoder: Encoder) -> str:
    """Of the weights in memory, which may have been trained on since they were loaded."""
    setting = __version__, type(encoder).__name__, encoder.options, device_of(encoder).type
    hashed = blake2b(ascii(setting).encode())
    for tensor in encoder.state_dict().values():
        hashed.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
    return hashed.hexdigest()


def _update(
    folder: Path,
    index: _Index,
    record: np.dtype[np.void],
    encoder: Encoder,
    reader: Reader,
    source: str,
) -> None:
    index.state, index.names, index.rows, index.skipped = "", [], [], []
    # A damaged cache's index must not outlast the rows that are about to be written over.
    index.write(folder)
    with (folder / _VECTORS).open("ab") as file:
        file.truncate(len(index.keys) * record.itemsize)
        try:
            for clouds in replace(reader, on_skip=index.skipped.append).batches(source):
                keys = _keys(clouds)
                new = {key: row for row, key in enumerate(keys) if key not in index.keys}
                if new:
                    fresh = clouds.select(np.array(list(new.values())))
                    file.write(embed_clouds(encoder, reader, fresh).tobytes())
                    index.keys |= {key: row for row, key in enumerate(new, len(index.keys))}
                index.names += names_of(clouds)
                index.rows += [index.keys[key] for key in keys]
        # After an interruption too, so that the next run goes on from here.
        finally:
            file.flush()
            os.fsync(file.fileno())
            index.write(folder)


def _keys(clouds: Clouds) -> list[bytes]:
    distinct = (
        c[:count] for c, count in zip(np.asarray(clouds.inputs), clouds.counts, strict=True)
    )
    return [blake2b(cloud.tobytes(), digest_size=_KEY_BYTES).digest() for cloud in distinct]


def _drop_unused(folder: Path, index: _Index, record: np.dtype[np.void]) -> None:
    """Once the embeddings of clouds that are gone are the larger part."""
    used, rows = np.unique(np.array(index.rows, dtype=np.int64), return_inverse=True)
    if 2 * len(used) >= len(index.keys):
        return
    kept = take(MappedFile(folder / _VECTORS).rows(record, "embedding", len(index.keys)), used)
    (folder / _INDEX).unlink()
    with replacing(folder / _VECTORS) as scratch, scratch.open("wb") as file:
        file.writelines(kept[piece].tobytes() for piece in pieces(kept))
    keys = list(index.keys)
    index.keys, index.rows = {keys[old]: row for row, old in enumerate(used)}, rows.tolist()
