"""ModelNet, ShapeNetPart and ShapeNetCore as HDF5 shards, whose clouds are used as stored."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from pcssl.data.catalog import TEST, TRAIN, VALIDATION, Catalog, Request, Source, texts
from pcssl.data.clouds import POINT_LABEL
from pcssl.data.layouts import lists
from pcssl.data.layouts.classes import MODELNET10, MODELNET40, PARTS
from pcssl.data.layouts.modelnet import with_modelnet10
from pcssl.data.layouts.shards import ShardForm, shard_catalog
from pcssl.data.tree import Folder
from pcssl.errors import PcsslError

_STEMS = {TRAIN: "train", VALIDATION: "val", TEST: "test"}
_SHARD_LISTS = ("{}_files.txt", "{}_hdf5_file_list.txt")
_CLASS_LISTS = ("shape_names.txt", "all_object_categories.txt")


def open_object_shards(folder: Folder, request: Request) -> Source | None:
    """PointNet's ply_data_train0.h5, or train0.h5 with train0_id2name.json beside it."""
    has_names = any(name.endswith("_id2name.json") for name in folder.shard_like)
    prefix = "" if has_names and not lists.shard_numbers(folder, "ply_data_[a-z]+") else "ply_data_"
    shard_lists = {split: _shard_list(folder, stem) for split, stem in _STEMS.items()}
    splits = tuple(
        split
        for split, stem in _STEMS.items()
        if shard_lists[split] or lists.shard_numbers(folder, prefix + stem)
    )
    if not splits:
        return None

    def shards(split: str) -> list[Path]:
        listed = shard_lists[split]
        return (
            lists.listed_shards(listed, folder)
            if listed
            else lists.numbered_shards(folder, prefix + _STEMS[split])
        )

    class_list = next(filter(None, map(folder.file, _CLASS_LISTS)), None)
    class_names = lists.class_list(class_list) if class_list else ()
    if not class_names and not prefix:
        class_names = _names_beside(shards(splits[0]), folder)
    fields = dict.fromkeys(("pid", "seg"), POINT_LABEL)
    if "normals" in request.features:
        fields["normal"] = "normals"
    form = ShardForm(len(class_names), fields)

    def catalog(wanted: Collection[str]) -> Catalog:
        paths = {split: shards(split) for split in splits if split in wanted}
        found = shard_catalog(paths, form)
        names = [
            name
            for each in paths.values()
            for path in each
            for name in _beside(path, "file", folder)
        ]
        return replace(found, names=texts(names)) if len(names) == len(found.names) else found

    title = _title(class_names)
    source = Source(
        folder.name,
        f"{title} in HDF5",
        splits,
        catalog,
        class_names,
        PARTS if title == "ShapeNetPart" else (),
        up="y",
        sampled=True,
    )
    return with_modelnet10(source, request)


def _shard_list(folder: Folder, stem: str) -> Path | None:
    """A user's train_files.txt may list anything, so it counts only beside or of HDF5 files."""
    path = next(filter(None, (folder.file(name.format(stem)) for name in _SHARD_LISTS)), None)
    is_benchmark = path and (
        any(name.endswith(".h5") for name in folder.shard_like)
        or any(map(folder.file, _CLASS_LISTS))
    )
    return path if is_benchmark else None


def _beside(shard: Path, kind: str, folder: Folder) -> list[str]:
    """The file names or class names of a shard's clouds, from the JSON list beside it."""
    stem = shard.stem.rstrip("0123456789")
    number = shard.stem.removeprefix(stem)
    path = folder.file(f"{stem}{number}_id2{kind}.json") or folder.file(
        f"{stem}_{number}_id2{kind}.json"
    )
    return lists.json_entries(path) if path else []


def _names_beside(shards: list[Path], folder: Folder) -> tuple[str, ...]:
    names = [name for shard in shards for name in _beside(shard, "name", folder)]
    labels = shard_catalog({TRAIN: shards}, ShardForm()).labels.tolist()
    if len(names) != len(labels):
        raise PcsslError(
            f"The id2name.json files in {folder.path} name {len(names):,} clouds, but their "
            f"shards hold {len(labels):,}. {lists.RESTORE}"
        )
    by_label = dict(zip(labels, names, strict=True))
    return tuple(
        by_label.get(label, str(label)) for label in range(min(max(labels), len(labels)) + 1)
    )


def _title(class_names: tuple[str, ...]) -> str:
    known = {MODELNET40: "ModelNet40", MODELNET10: "ModelNet10"}
    by_count = {16: "ShapeNetPart", 55: "ShapeNetCore"}
    is_shapenet = "airplane" in map(str.lower, class_names) and len(class_names) in by_count
    return by_count[len(class_names)] if is_shapenet else known.get(class_names, "shards")
