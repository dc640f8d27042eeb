"""The text files that lie beside a benchmark's clouds."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath

from pcssl.data.catalog import SPLITS
from pcssl.data.tree import Folder
from pcssl.errors import PcsslError
from pcssl.files import read_text

RESTORE = "Restore the file, or download the data set again."


def entries(path: Path) -> list[str]:
    """The lines of a list file that are neither blank nor comments."""
    lines = (line.strip() for line in read_text(path).splitlines())
    found = [line for line in lines if line and not line.startswith("#")]
    if not found:
        raise PcsslError(f"{path} lists nothing. {RESTORE}")
    return found


def json_entries(path: Path) -> list[str]:
    try:
        found = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise PcsslError(f"{path} is not valid JSON: {error}. {RESTORE}") from error
    if not isinstance(found, list) or not all(isinstance(each, str) for each in found):
        raise PcsslError(f"{path} is not a list of names. {RESTORE}")
    return found


def class_list(path: Path) -> tuple[str, ...]:
    # ShapeNetPart follows each name with its WordNet number.
    return tuple(re.sub(r"[\s,;]+\d{7,8}$", "", line) for line in entries(path))


def base_name(entry: str) -> str:
    # Lists keep the folders of the machine that wrote them, with either kind of slash.
    return PureWindowsPath(entry).name


def listed_shards(shard_list: Path, folder: Folder) -> list[Path]:
    shards: list[Path] = []
    for name in map(base_name, entries(shard_list)):
        shard = folder.file(name)
        if shard is None:
            raise PcsslError(
                f"{shard_list} lists {name!r}, which is not in that folder. "
                "Restore the file, or correct the list."
            )
        if shard in shards:
            raise PcsslError(f"{shard_list} lists {name!r} twice. Remove one of the lines.")
        shards.append(shard)
    return shards


def shard_numbers(folder: Folder, stem: str) -> list[int]:
    """The numbers of STEM0.h5, STEM1.h5 and so on, and of the JSON files that go with them."""
    pattern = re.compile(rf"{stem}_?(\d+)(?:\.h5|_id2\w+\.json)")
    return [int(match[1]) for name in folder.shard_like if (match := pattern.fullmatch(name))]


def numbered_shards(folder: Folder, stem: str) -> list[Path]:
    last, shards = max(shard_numbers(folder, stem), default=0), []
    for number in range(last + 1):
        shard = folder.file(f"{stem}{number}.h5")
        if shard is None:
            raise PcsslError(
                f"{folder.path} has no {stem}{number}.h5, one of {last + 1} shards. {RESTORE}"
            )
        shards.append(shard)
    return shards


def one_split_each(lists: Mapping[str, Sequence[str]]) -> tuple[dict[str, str], tuple[str, ...]]:
    """Each file's split, and a note if some are in two lists. The held-out split keeps those."""
    split_of = {name: split for split in SPLITS for name in lists.get(split, ())}
    repeated = sum(len(set(names)) for names in lists.values()) - len(split_of)
    note = f"{repeated:,} entries repeat a shape of another split. Only the held-out one uses it."
    return split_of, (note,) * bool(repeated)
