"""Reading text and writing whole files."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pcssl.errors import PcsslError


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte-order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise PcsslError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise PcsslError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def check_free(path: Path, force: bool, flag: str = "--out") -> None:
    """Refuse an output that would replace a folder, or a file unasked."""
    if path.is_dir():
        raise PcsslError(f"{path} is a folder. Pass {flag} the name of a file.")
    if path.exists() and not force:
        raise PcsslError(
            f"{path} already exists. Pass {flag} a new file, or --force to replace it."
        )


def prepare_output(
    given: str | os.PathLike[str],
    force: bool,
    flag: str = "--out",
    inputs: Iterable[str | Path | None] = (),
) -> Path:
    """The path of a file that may be written, with its folder made. It is none of the `inputs`."""
    path, sources = Path(given).expanduser(), (Path(each).expanduser() for each in inputs if each)
    if path.is_file() and any(each.exists() and path.samefile(each) for each in sources):
        raise PcsslError(f"{path} is an input of this command. Pass {flag} another path.")
    check_free(path, force, flag)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write, which then takes the place of `path` in one step.

    Readers see the old file or the whole new one, whenever the writer dies.
    """
    scratch = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
