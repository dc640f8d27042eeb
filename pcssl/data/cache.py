"""Where pcssl keeps what it can make again."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from pcssl.errors import PcsslError

# Raise it with any change to what is read from a file, to the sampling or to the cache's layout.
FORMAT_VERSION = 1


def cache_root() -> Path:
    chosen = os.environ.get("PCSSL_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("pcssl")


@contextmanager
def cache_entry(kind: str, *key: object) -> Iterator[Path]:
    """The folder for `key`, which no other process changes meanwhile."""
    name = hashlib.sha256(ascii(key).encode()).hexdigest()[:24]
    folder = cache_root() / f"{kind}-v{FORMAT_VERSION}" / name
    lock = FileLock(folder.with_suffix(".lock"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        raise PcsslError(
            f"Cannot write to the cache in {cache_root()}: {error.strerror}. "
            "Set PCSSL_CACHE to a folder that you can write to."
        ) from error
    try:
        yield folder
    finally:
        lock.release()
