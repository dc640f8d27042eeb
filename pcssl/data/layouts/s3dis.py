"""S3DIS as HDF5 blocks, and as whole rooms that are cut into the same blocks."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcssl.data.blocks import BLOCK_POINTS, LEAST_POINTS, block_coordinates, draw_blocks
from pcssl.data.catalog import TEST, TRAIN, Catalog, Loaded, Request, Source, splits_in, texts
from pcssl.data.clouds import FACTS, POINT_LABEL, ROOM_POSITION, UNLABELLED, Indices
from pcssl.data.folder import file_catalog
from pcssl.data.layouts import lists
from pcssl.data.layouts.classes import S3DIS
from pcssl.data.layouts.shards import ShardForm, shard_catalog
from pcssl.data.readers.lines import DECODING, numbers
from pcssl.data.readers.shape import UnreadableError
from pcssl.data.sampling import Sampled
from pcssl.data.store import Store
from pcssl.data.tree import Folder
from pcssl.errors import PcsslError

# A variant is the area that is held out for the test.
_VARIANTS = tuple(f"area{number}" for number in range(1, 7))
_DEFAULT = "area5"
_AREA = re.compile(r"area_(\d)", re.IGNORECASE)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")
# The field's nine channels.
_CHANNELS = {"xyz": slice(0, 3), "color": slice(3, 6), ROOM_POSITION: slice(6, 9)}


def open_blocks(folder: Folder, request: Request) -> Source | None:
    """ply_data_all_0.h5 and on, with a list that gives each block's room."""
    room_list = folder.file("room_filelist.txt")
    if not room_list and not lists.shard_numbers(folder, "ply_data_all_"):
        return None
    if not room_list:
        raise PcsslError(f"{folder.path} has no room_filelist.txt. {lists.RESTORE}")
    shard_list = folder.file("all_files.txt")
    shards = (
        lists.listed_shards(shard_list, folder)
        if shard_list
        else lists.numbered_shards(folder, "ply_data_all_")
    )
    stored = shard_catalog(
        {TRAIN: shards}, ShardForm(point_fields={"label": POINT_LABEL}, channels=9)
    )
    rooms = lists.entries(room_list)
    if len(rooms) != len(stored.names):
        raise PcsslError(
            f"{room_list} lists {len(rooms):,} blocks, but the shards hold {len(stored.names):,}. "
            f"{lists.RESTORE}"
        )

    def load(rows: Indices) -> Loaded:
        clouds = stored.load(rows).clouds
        fields = {name: clouds.xyz[:, :, part] for name, part in _CHANNELS.items()}
        xyz = np.ascontiguousarray(fields.pop("xyz"))
        return Loaded(
            replace(clouds, xyz=xyz, point_fields={**fields, **clouds.point_fields}), rows
        )

    seen: Counter[str] = Counter()
    names = []
    for room in rooms:
        names.append(f"{room}#{seen[room]}")
        seen[room] += 1
    catalog = Catalog(
        texts(names), texts(_splits(rooms, request)), stored.labels, texts(rooms), load
    )
    return _source(folder, "S3DIS as blocks in HDF5", catalog, request)


def open_rooms(folder: Folder, request: Request) -> Source | None:
    """Area_1/ROOM/Annotations/CLASS_1.txt, or one area's folder."""
    areas = {f"{name}/": below for name, below in folder.folders.items() if _AREA.fullmatch(name)}
    if not areas and _AREA.fullmatch(folder.name):
        areas = {"": folder}
    names, rooms, stamps, annotated = [], [], {}, False
    for prefix, area in areas.items():
        for name, room in area.folders.items():
            objects = room.folder("Annotations")
            annotated |= objects is not None
            names.append(prefix + name)
            rooms.append(f"{area.name}_{name}")
            stamps[prefix + name] = hash(tuple(sorted(objects.stamps.values()))) if objects else 0
    if not annotated:
        return None
    store = Store(folder.path, stamps, _RoomCutter(), request.progress)
    files = file_catalog(store, names, _splits(rooms, request), [UNLABELLED] * len(names), rooms)

    def load(rows: Indices) -> Loaded:
        loaded = files.load(rows)
        return loaded._replace(clouds=replace(loaded.clouds, facts=None))

    def file_of(name: str) -> Path:
        """Each room's folder holds the whole room in a file of its name. ROOM#0 is a block."""
        room, mark, block = name.partition("#")
        path = folder.path / names[rooms.index(room)]
        return path / f"{path.name}.txt{mark}{block}"

    catalog = replace(files, names=texts(rooms), load=load, file_of=file_of)
    return _source(folder, "S3DIS as rooms in text", catalog, request)


def _splits(rooms: Sequence[str], request: Request) -> list[str]:
    held_out = f"area_{(request.variant or _DEFAULT)[-1]}_"
    return [TEST if room.lower().startswith(held_out) else TRAIN for room in rooms]


def _source(folder: Folder, layout: str, catalog: Catalog, request: Request) -> Source:
    return Source(
        folder.name,
        f"{layout}, with {request.variant or _DEFAULT} as the test split",
        splits_in(catalog.splits),
        lambda _: catalog,
        point_class_names=S3DIS,
        up="z",
        sampled=True,
        variants=_VARIANTS,
    )


@dataclass(frozen=True)
class _RoomCutter:
    @property
    def record(self) -> np.dtype[np.void]:
        channels: list[Any] = [(name, "<f4", (BLOCK_POINTS, 3)) for name in _CHANNELS]
        return np.dtype([*channels, (POINT_LABEL, "u1", (BLOCK_POINTS,))])

    def sample_file(self, path: Path) -> Sampled:
        files = [
            file for file in path.glob("[Aa]nnotations/[!.]*") if file.suffix.lower() == ".txt"
        ]
        if not files:
            raise UnreadableError("has no objects in a folder Annotations.")
        warnings: list[str] = []
        objects = [_read_object(file, warnings) for file in sorted(files)]
        kinds = [file.stem.partition("_")[0].lower() for file in sorted(files)]
        classes = [S3DIS.index(kind if kind in S3DIS else "clutter") for kind in kinds]
        labels, table = np.repeat(classes, list(map(len, objects))), np.concatenate(objects)
        xyz = table[:, :3] - table[:, :3].min(axis=0)
        blocks = list(draw_blocks(xyz))
        if not blocks:
            raise UnreadableError(f"has no square metre with {LEAST_POINTS} points or more.")
        records, size = np.zeros(len(blocks), self.record), np.maximum(xyz.max(axis=0), 1e-30)
        for place, rows in enumerate(blocks):
            records[place] = (
                block_coordinates(xyz[rows]),
                table[rows, 3:] / 255,
                xyz[rows] / size,
                labels[rows],
            )
        return Sampled(records, np.zeros(len(blocks), FACTS), tuple(warnings))


def _read_object(path: Path, warnings: list[str]) -> NDArray[np.float64]:
    text = path.read_text(**DECODING)
    lines = list(filter(str.strip, text.split("\n")))
    # The published download has such a row in Area_5/hallway_6.
    if _CONTROL_CHARACTER.search(text):
        lines = [line for line in lines if not _CONTROL_CHARACTER.search(line)]
        warnings.append(f"has a corrupt character in {path.name}, whose row was left out.")
    try:
        table = numbers(lines, "point", 6)
    except UnreadableError as error:
        raise UnreadableError(f"has a damaged file: {path.name} {error}") from error
    return np.asarray(table[np.isfinite(table).all(axis=1)])
