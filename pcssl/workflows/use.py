"""What embed, search and predict share: the model, its inputs, and the files that are skipped."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeVar

from pcssl.data.clouds import Skipped
from pcssl.data.dataset import nothing_usable
from pcssl.data.readers import read_shapes
from pcssl.data.readers.shape import UnreadableError
from pcssl.errors import PcsslError, first_few
from pcssl.files import prepare_output
from pcssl.model.file import load
from pcssl.model.pretrained import Model

logger = logging.getLogger(__name__)

Paths = str | PathLike[str] | Iterable[str | PathLike[str]]
T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """Attributes:
    out: what was written, if anything.
    clouds: how many clouds, or queries, have a result.
    skipped: the files that could not be used.
    """

    out: Path | None
    clouds: int
    skipped: Sequence[Skipped] = ()

    def to_json(self) -> dict[str, Any]:
        skipped = [each._asdict() for each in self.skipped]
        return {"out": self.out and str(self.out), "clouds": self.clouds, "skipped": skipped}


def loaded(model: Model | str | Path, device: str) -> Model:
    return model if isinstance(model, Model) else load(model, device)


def listed(paths: Paths) -> list[str]:
    return [fspath(paths)] if isinstance(paths, str | PathLike) else [fspath(p) for p in paths]


def output_file(
    out: str | Path, suffixes: Sequence[str], force: bool, inputs: Iterable[str | None]
) -> Path:
    if Path(out).suffix.lower() not in suffixes:
        raise PcsslError(f"--out is {out}. Pass a file that ends in {' or '.join(suffixes)}.")
    path, sources = Path(out).expanduser(), [Path(each).expanduser() for each in inputs if each]
    if lies_within(path, sources) and _holds_a_shape(path):
        raise PcsslError(f"{path} is an input of this command. Pass --out another path.")
    return prepare_output(path, force, inputs=sources)


def lies_within(path: Path, sources: Iterable[Path]) -> bool:
    """Whether a file exists, and is one of the `sources` or below one."""
    if not path.exists():
        return False
    places = {
        path.resolve(),
        *path.resolve().parents,
    }
    return any(source.resolve() in places for source in sources)


def _holds_a_shape(path: Path) -> bool:
    """An earlier result, which may be replaced, has the suffix of a shape too."""
    try:
        return next(read_shapes(path), None) is not None
    except (UnreadableError, OSError):
        return False


def at_least_one(results: Iterable[T], skipped: Sequence[Skipped]) -> Iterator[T]:
    """Pass results on. At their end, fail if there were none, or else name what was `skipped`."""
    found = False
    for each in results:
        found = True
        yield each
    if not found:
        raise nothing_usable("The input", skipped)
    if skipped:
        files = f"{len(skipped):,} file{'s' * (len(skipped) > 1)}"
        logger.warning(f"Warning: skipped {files}:{first_few(skipped, len(skipped))}")
