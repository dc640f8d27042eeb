"""Fetching a benchmark's archive: whole and checked, or not at all."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pooch

from pcssl.data.mirrors import DOWNLOADS, Archive, download_folder
from pcssl.data.progress import showing_progress
from pcssl.errors import PcsslError, first_few, nearest_hint

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 30
# For the archives whose size is not on record; both are under 2 GB.
_MOST_BYTES = 8 << 30


def download(
    name: str,
    out: str | Path | None = None,
    *,
    mirrors: Sequence[str] = (),
    accept_terms: bool = False,
    progress: bool = True,
) -> Path:
    """Fetch a benchmark, unless it is there already, and return its archive's path.

    Args:
        name: one of `pcssl.data.mirrors.DOWNLOADS`.
        out: the folder. By default it is the cache, where the name then finds the archive.
        mirrors: addresses of the archive or of its folder, to use instead of the known ones.
        accept_terms: the user has accepted the terms of a set that is given out on request.
    """
    if name.lower() not in DOWNLOADS:
        raise PcsslError(
            f"Unknown benchmark '{name}'.{nearest_hint(name, DOWNLOADS)} "
            f"The choices are: {', '.join(DOWNLOADS)}."
        )
    title, archive, terms = DOWNLOADS[name.lower()]
    if archive is None:
        raise PcsslError(
            f"{title} is given out on request only. Ask for it at {terms}, then pass its folder "
            "or archive as the data."
        )
    path = (download_folder() if out is None else Path(out).expanduser()) / archive.file
    if path.exists():
        algorithm, _, digest = archive.checksum.partition(":")
        if pooch.file_hash(str(path), algorithm) != digest:
            raise PcsslError(
                f"{path} exists, but its checksum is not the published one. Remove it, or pass "
                "--out another folder."
            )
        return path
    if terms and not accept_terms:
        raise PcsslError(
            f"{title} has terms of use. Accept them at {terms}. Then pass the archive that you "
            "are sent as the data, or run this again with --accept-terms."
        )
    for mirror in (
        each for each in mirrors if not each.lower().startswith(("http://", "https://"))
    ):
        raise PcsslError(f"--mirror {mirror} is no web address. Start it with https://.")
    own = [m if m.endswith(archive.file) else f"{m.rstrip('/')}/{archive.file}" for m in mirrors]
    path.parent.mkdir(parents=True, exist_ok=True)
    failures = []
    for address in own or archive.addresses:
        logger.info("Fetching %s", address)
        try:
            _fetch(address, archive, path, progress)
            return path
        # pooch raises ValueError for a wrong checksum, and the errors of requests are OSErrors.
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            failures.append(f"{address}: {_cause(error)}")
    raise PcsslError(
        f"No mirror gave {archive.file}. Try later, pass --mirror another address, or fetch it "
        f"by hand and pass it as the data.{first_few(failures, len(failures))}"
    )


def _fetch(address: str, archive: Archive, path: Path, progress: bool) -> None:
    limit = archive.size or _MOST_BYTES
    pooch.get_logger().setLevel(logging.WARNING)
    with (
        showing_progress(
            "Megabytes fetched", limit // 10**6 if archive.size else None, progress
        ) as show,
        TemporaryDirectory(prefix=".download-", dir=path.parent) as scratch,
    ):
        downloader = pooch.HTTPDownloader(
            _Meter(show, limit, Path(scratch)), chunk_size=1 << 18, timeout=_TIMEOUT_SECONDS
        )
        fetched = pooch.retrieve(
            address, archive.checksum, archive.file, scratch, downloader=downloader
        )
        Path(fetched).replace(path)


def _cause(error: Exception) -> str:
    text = str(error)
    if "does not match the known hash" in text:
        return "the file has the wrong checksum"
    if "IncompleteRead" in text:
        return "the transfer was cut"
    if "Max retries" in text:
        return "the host cannot be reached"
    return text[:200]


@dataclass
class _Meter:
    """The progress bar that pooch expects. It also ends a transfer that runs past its size."""

    show: Callable[[int], None]
    limit: int
    scratch: Path
    total: int = 0  # pooch sets it to the length that the server states

    def update(self, _: int) -> None:
        # pooch reports whole chunks, however little came, so the file is asked.
        done = sum(file.stat().st_size for file in self.scratch.iterdir())
        if max(self.total, done) > self.limit:
            raise ValueError("the file is larger than the published one")
        self.show(done // 10**6)

    def reset(self) -> None:
        pass

    def close(self) -> None:
        pass
