"""ScanObjectNN's HDF5 files: five variants with background, and the same without."""

from collections.abc import Collection
from pathlib import Path

from pcssl.data.catalog import TEST, TRAIN, Catalog, Request, Source
from pcssl.data.layouts.classes import SCANOBJECTNN
from pcssl.data.layouts.lists import RESTORE
from pcssl.data.layouts.shards import ShardForm, shard_catalog
from pcssl.data.tree import Folder
from pcssl.errors import PcsslError

_DEFAULT = "obj_bg"
_SUFFIXES = {
    _DEFAULT: "",
    "pb_t25": "_augmented25_norot",
    "pb_t25_r": "_augmented25rot",
    "pb_t50_r": "_augmentedrot",
    "pb_t50_rs": "_augmentedrot_scale75",
}
_FORM = ShardForm(len(SCANOBJECTNN), {"mask": "mask"})

Files = dict[str, Path]


def open_variants(folder: Folder, request: Request) -> Source | None:
    """h5_files/ with main_split/ and main_split_nobg/, or any one split's folder."""
    holders = [folder, *filter(None, map(folder.folder, ("main_split", "main_split_nobg")))]
    variants = {name: files for holder in holders for name, files in _variants(holder).items()}
    if not variants:
        return None
    name = request.variant if request.variant in variants else next(iter(variants))
    if request.variant is None and name not in (_DEFAULT, "obj_only") and len(variants) > 1:
        raise PcsslError(
            f"{folder.path} lacks ScanObjectNN's default variant, OBJ_BG. "
            f"Pass --variant one of: {', '.join(variants)}."
        )
    files = variants[name]
    if TRAIN not in files:
        raise PcsslError(f"{files[TEST]} has no training file beside it. {RESTORE}")

    def catalog(wanted: Collection[str]) -> Catalog:
        return shard_catalog({s: [path] for s, path in files.items() if s in wanted}, _FORM)

    return Source(
        f"{folder.name} ({name})",
        f"ScanObjectNN {name.upper()} in HDF5",
        tuple(files),
        catalog,
        SCANOBJECTNN,
        up="y",
        sampled=True,
        variants=tuple(variants),
    )


def _variants(folder: Folder) -> dict[str, Files]:
    if not folder.shard_like:
        return {}
    has_background = not folder.name.lower().endswith("_nobg")
    found = {}
    for name, suffix in _SUFFIXES.items():
        names = {
            TRAIN: f"training_objectdataset{suffix}.h5",
            TEST: f"test_objectdataset{suffix}.h5",
        }
        files = {split: path for split, each in names.items() if (path := folder.file(each))}
        if not files and name == _DEFAULT and folder.name.lower() == "main_split":
            # CrossPoint's copy
            files = {split: path for split in names if (path := folder.file(f"{split}.h5"))}
        if files:
            found[
                name if has_background else "obj_only" if name == _DEFAULT else f"{name}_nobg"
            ] = files
    return found
