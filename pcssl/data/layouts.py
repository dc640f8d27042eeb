"""The HDF5 benchmark layouts: which shards make up a split, and what the classes are called."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath

from pcssl.data.dataset import Clouds, DataSet
from pcssl.data.shards import RESTORE, read_shards
from pcssl.errors import PcsslError
from pcssl.files import read_text

SPLITS = ("train", "test")

# A folder's files by lower-case name.
Listing = Mapping[str, Path]


@dataclass(frozen=True)
class Layout:
    """The names of the text files that lie beside a benchmark's shards."""

    name: str
    class_list: str
    shard_list: str

    def is_in(self, files: Listing) -> bool:
        names = (self.class_list, *(self.shard_list.format(split=split) for split in SPLITS))
        return any(name in files for name in names)


LAYOUTS = (
    Layout("ModelNet40", "shape_names.txt", "{split}_files.txt"),
    Layout("ShapeNetPart", "all_object_categories.txt", "{split}_hdf5_file_list.txt"),
)


def open_layout(folder: Path) -> DataSet | None:
    """Return the data set in `folder`, or None if it holds no shards and no list of them."""
    files = {path.name.lower(): path for path in folder.iterdir()}
    # The layouts differ only in their text files, so bare shards fit either.
    layout = next((each for each in LAYOUTS if each.is_in(files)), LAYOUTS[0])
    class_list = files.get(layout.class_list)
    class_names = _class_names(class_list) if class_list else ()
    readers = {
        split: partial(_read_split, files, layout, split, len(class_names))
        for split in SPLITS
        if layout.shard_list.format(split=split) in files or _numbered_shards(files, split)
    }
    return DataSet(folder.resolve().name, class_names, readers) if readers else None


def _read_split(files: Listing, layout: Layout, split: str, class_count: int) -> Clouds:
    shard_list = files.get(layout.shard_list.format(split=split))
    shards = _listed_shards(shard_list, files) if shard_list else _unlisted_shards(files, split)
    return read_shards(shards, class_count)


def _entries(path: Path) -> list[str]:
    """The lines of a list file that are neither blank nor comments."""
    lines = (line.strip() for line in read_text(path).splitlines())
    entries = [line for line in lines if line and not line.startswith("#")]
    if not entries:
        raise PcsslError(f"{path} lists nothing. {RESTORE}")
    return entries


def _class_names(class_list: Path) -> tuple[str, ...]:
    # ShapeNetPart follows each name with its WordNet number.
    return tuple(re.sub(r"[\s,;]+\d{7,8}$", "", line) for line in _entries(class_list))


def _listed_shards(shard_list: Path, files: Listing) -> list[Path]:
    shards: list[Path] = []
    for entry in _entries(shard_list):
        # Lists keep the folders of the machine that wrote them, with either kind of slash.
        name = PureWindowsPath(entry).name
        shard = files.get(name.lower())
        if shard is None:
            raise PcsslError(
                f"{shard_list} lists {name!r}, which is not in that folder. "
                "Restore the file, or correct the list."
            )
        if shard in shards:
            raise PcsslError(f"{shard_list} lists {name!r} twice. Remove one of the lines.")
        shards.append(shard)
    return shards


def _numbered_shards(files: Listing, split: str) -> dict[int, Path]:
    matches = (re.fullmatch(rf"ply_data_{split}(\d+)\.h5", name) for name in files)
    return {int(match[1]): files[match[0]] for match in matches if match}


def _unlisted_shards(files: Listing, split: str) -> list[Path]:
    shards = _numbered_shards(files, split)
    for number in range(len(shards)):
        if number not in shards:
            last = shards[max(shards)]
            raise PcsslError(
                f"{last.parent} has {last.name} but no ply_data_{split}{number}.h5. {RESTORE}"
            )
    return [shards[number] for number in sorted(shards)]
