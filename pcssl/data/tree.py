"""One walk of a folder: its files, and a stamp for each that could be a shape."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pcssl.data.readers import SUFFIXES
from pcssl.errors import PcsslError

_NOT_DATA = ("__macosx", "__pycache__", "$recycle.bin", "lost+found", "system volume information")


@dataclass
class Folder:
    """A folder as it was when it was listed.

    Attributes:
        stamps: by name, for the files whose suffix is a shape's; it changes when the file does.
        others: the names of the other files.
        error: why the folder could not be listed.
    """

    path: Path
    stamps: dict[str, int] = field(default_factory=dict)
    others: list[str] = field(default_factory=list)
    folders: dict[str, "Folder"] = field(default_factory=dict)
    error: str | None = None

    @property
    def name(self) -> str:
        return Path(os.path.abspath(self.path)).name  # noqa: PTH100 (a link keeps its own name)

    @cached_property
    def by_lower_name(self) -> dict[str, str]:
        return {name.lower(): name for name in (*self.others, *self.stamps)}

    @cached_property
    def shard_like(self) -> list[str]:
        """The lower-case names of the HDF5 and JSON files."""
        return [name for name in self.by_lower_name if name.endswith((".h5", ".json"))]

    def file(self, name: str) -> Path | None:
        """The file of that name, in any letter case."""
        found = self.by_lower_name.get(name.lower())
        return self.path / found if found else None

    def folder(self, name: str) -> "Folder | None":
        """The folder of that name, in any letter case."""
        return next((f for key, f in self.folders.items() if key.lower() == name.lower()), None)

    def walk(self, prefix: str = "") -> Iterator[tuple[str, "Folder"]]:
        """This folder and all below it, each after the prefix of its files' names."""
        yield prefix, self
        for name, folder in self.folders.items():
            yield from folder.walk(f"{prefix}{name}/")

    def all_stamps(self) -> dict[str, int]:
        return {prefix + n: stamp for prefix, f in self.walk() for n, stamp in f.stamps.items()}


def stamp_of(status: os.stat_result) -> int:
    # The change time catches a file that is replaced by one of the same size and date.
    return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def list_tree(path: Path) -> Folder:
    """Hidden files and folders are left out. Links are followed, but not in circles."""
    tree = _list(path, set())
    if tree.error:
        raise PcsslError(f"Cannot read {path}: {tree.error}. Check its permissions.")
    return tree


def _list(path: Path, above: set[tuple[int, int]]) -> Folder:
    folder, below = Folder(path), []
    try:
        status = path.stat()
        if (identity := (status.st_dev, status.st_ino)) in above:
            return folder
        with os.scandir(path) as entries:
            for entry in entries:
                name = entry.name
                if name[0] == ".":
                    continue
                if entry.is_dir():
                    below.append(name)
                elif name.lower().endswith(SUFFIXES):
                    try:
                        folder.stamps[name] = stamp_of(entry.stat())
                    except OSError:
                        folder.stamps[name] = 0  # a broken link; reading it will say so
                else:
                    folder.others.append(name)
    except OSError as error:
        folder.error = error.strerror
        return folder
    for name in sorted(below):
        if name.lower() not in _NOT_DATA:
            child = _list(path / name, above | {identity})
            if child.stamps or child.others or child.folders or child.error:
                folder.folders[name] = child
    return folder
