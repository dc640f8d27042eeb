"""Unpacking a ZIP or TAR archive into the cache, once."""

import logging
import shutil
import tarfile
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO
from zipfile import BadZipFile, ZipFile

from pcssl.data.cache import cache_entry
from pcssl.data.tree import stamp_of
from pcssl.errors import PcsslError

logger = logging.getLogger(__name__)

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MOST_BYTES = 256 << 30
MOST_FILES = 2_000_000
# Text of points shrinks about five times. Below the floor, any ratio is harmless.
MOST_GROWTH, GROWTH_FLOOR = 200, 1 << 30


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def archive_stem(path: Path) -> str:
    return next(path.name[: -len(end)] for end in SUFFIXES if path.name.lower().endswith(end))


def unpack(path: Path) -> Path:
    """The folder that holds the archive's files. It is whole or absent."""
    with cache_entry("archives", str(path.resolve())) as entry:
        done = entry / f"{stamp_of(path.stat()) % 2**64:016x}"
        folder = done / archive_stem(path)
        if folder.is_dir():
            return folder
        for earlier in entry.iterdir():
            shutil.rmtree(earlier)
        scratch = entry / "unpacking"
        logger.info("Unpacking %s into %s.", path, entry)
        try:
            writer = _Writer(path, scratch / folder.name)
            (_unpack_zip if path.suffix.lower() == ".zip" else _unpack_tar)(path, writer)
            scratch.rename(done)
        except (BadZipFile, tarfile.TarError, EOFError, zlib.error, RuntimeError, OSError) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise PcsslError(
                f"{path} cannot be unpacked: {error}. Download or copy it again."
            ) from error
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return folder


class _Writer:
    def __init__(self, archive: Path, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.archive, self.folder, self.size, self.files = archive, folder, 0, 0
        self.limit = min(MOST_BYTES, max(GROWTH_FLOOR, MOST_GROWTH * archive.stat().st_size))
        self.free = shutil.disk_usage(folder).free

    def admit(self, members: Iterable[tuple[str, int]]) -> None:
        """Check names and sizes, before anything of them is written."""
        for name, size in members:
            self.size, self.files = self.size + size, self.files + 1
            as_on_windows = PureWindowsPath(name)
            if as_on_windows.anchor or ".." in as_on_windows.parts:
                raise self.refusal(f"holds the path {name!r}, which leaves its folder")
            if self.size > self.limit or self.files > MOST_FILES:
                raise self.refusal(
                    f"unpacks to more than {self.limit / 2**30:,.0f} GiB or {MOST_FILES:,} files, "
                    "the limit for an archive of its size"
                )
            if self.size > self.free:
                raise PcsslError(
                    f"{self.archive} unpacks to more than the {self.free / 2**30:,.1f} GiB that "
                    "are free in the cache. Set PCSSL_CACHE to a folder on a larger disk."
                )

    def refusal(self, cause: str) -> PcsslError:
        return PcsslError(
            f"{self.archive} {cause}. If you trust it, unpack it and pass the folder."
        )

    def write(self, name: str, content: IO[bytes]) -> None:
        target = self.folder / PurePosixPath(name.replace("\\", "/"))
        target.parent.mkdir(parents=True, exist_ok=True)
        with content, target.open("wb") as file:
            shutil.copyfileobj(content, file)


def _unpack_zip(path: Path, writer: _Writer) -> None:
    with ZipFile(path) as archive:
        writer.admit((member.filename, member.file_size) for member in archive.infolist())
        for member in archive.infolist():
            if not member.filename.endswith(("/", "\\")):
                writer.write(member.filename, archive.open(member))


def _unpack_tar(path: Path, writer: _Writer) -> None:
    # A TAR file has no table of contents, so each member is checked as it comes.
    with tarfile.open(path) as archive:
        for member in archive:
            writer.admit([(member.name, member.size)])
            if member.isfile() and (content := archive.extractfile(member)):
                writer.write(member.name, content)
            elif not member.isdir():
                raise writer.refusal(f"holds {member.name!r}, which is a link or a device")
        # tarfile takes a cut between two members for the end, which is two blocks of zeros.
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it is cut short")
        while archive.fileobj.read(1 << 20):
            pass  # to the checksum at the end of a compressed stream
