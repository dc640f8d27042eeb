"""ShapeNet as files for each shape, or as one array; and ShapeNetPart as text."""

from collections.abc import Mapping
from dataclasses import replace

from pcssl.data.catalog import TEST, TRAIN, VALIDATION, Request, Source, splits_in
from pcssl.data.clouds import POINT_LABEL
from pcssl.data.folder import file_catalog, open_file, open_folder, sampler_for
from pcssl.data.layouts import lists
from pcssl.data.layouts.classes import PART_COUNTS, PARTS, SYNSETS
from pcssl.data.store import Store
from pcssl.data.tree import Folder
from pcssl.errors import PcsslError

_PART_LISTS = {TRAIN: "train", VALIDATION: "val", TEST: "test"}


def open_part_text(folder: Folder, request: Request) -> Source | None:
    """SYNSET/ID.txt with xyz, normal and part, and JSON lists of the splits."""
    has_lists = folder.folder("train_test_split") and SYNSETS.keys() & folder.folders
    if not has_lists and not folder.file("synsetoffset2category.txt"):
        return None
    named = {}
    for split, word in _PART_LISTS.items():
        name = f"shuffled_{word}_file_list.json"
        path = (below := folder.folder("train_test_split")) and below.file(name)
        if not path:
            raise PcsslError(f"{folder.path} has no train_test_split/{name}. {lists.RESTORE}")
        named[split] = [
            "/".join(entry.split("/")[-2:]) + ".txt" for entry in lists.json_entries(path)
        ]
    split_of, notes = lists.one_split_each(named)
    class_names = tuple(PART_COUNTS)
    synsets = {synset: class_names.index(n) for synset, n in SYNSETS.items() if n in PART_COUNTS}
    sampler = replace(
        sampler_for(request), point_labels=POINT_LABEL, column_names=("nx", "ny", "nz", POINT_LABEL)
    )
    stamps = folder.all_stamps()
    if unlisted := sum(name[:8] in synsets and name not in split_of for name in stamps):
        notes += (f"{unlisted:,} shapes are in no split's list, and are not used.",)
    labels = _labels(folder, [name.partition("/")[0] for name in split_of], synsets)
    store = Store(folder.path, stamps, sampler, request.progress)
    catalog = file_catalog(store, list(split_of), list(split_of.values()), labels)
    splits = splits_in(split_of.values())
    return Source(
        folder.name,
        "ShapeNetPart as text",
        splits,
        lambda _: catalog,
        class_names,
        PARTS,
        up="y",
        notes=notes,
    )


def open_listed_arrays(folder: Folder, request: Request) -> Source | None:
    """shapenet_pc/SYNSET-ID.npy, with lists in ShapeNet-55 or ShapeNet-34."""
    clouds = folder.folder("shapenet_pc")
    if clouds is None:
        return None
    by_variant = {name.lower().replace("-", ""): below for name, below in folder.folders.items()}
    variants = tuple(name for name in ("shapenet55", "shapenet34") if name in by_variant)
    notes: tuple[str, ...] = ()
    if variants:
        below = by_variant[request.variant if request.variant in variants else variants[0]]
        paths = {split: below.file(f"{split}.txt") for split in (TRAIN, TEST)}
        if not paths[TRAIN]:
            raise PcsslError(f"{below.path} has no train.txt. {lists.RESTORE}")
        named = {s: list(map(lists.base_name, lists.entries(p))) for s, p in paths.items() if p}
        split_of, notes = lists.one_split_each(named)
    else:
        split_of = dict.fromkeys(sorted(clouds.stamps), TRAIN)
        notes = ("It has no ShapeNet-55 folder of lists, so every shape counts as training.",)
    synsets = [name.partition("-")[0] for name in split_of]
    numbers = {synset: number for number, synset in enumerate(sorted(set(synsets)))}
    store = Store(clouds.path, clouds.stamps, sampler_for(request), request.progress)
    catalog = file_catalog(
        store, list(split_of), list(split_of.values()), _labels(folder, synsets, numbers)
    )
    return Source(
        folder.name,
        "ShapeNet as NPY files",
        splits_in(split_of.values()),
        lambda _: catalog,
        tuple(SYNSETS.get(synset, synset) for synset in numbers),
        variants=variants,
        notes=notes,
    )


def open_single_archive(folder: Folder, request: Request) -> Source | None:
    """STRL's shapenet57448xyzonly.npz."""
    path = folder.file("shapenet57448xyzonly.npz")
    if path is None:
        return None
    return replace(open_file(path, request), layout="ShapeNet as one NPZ file", benchmark=True)


def open_synsets(folder: Folder, request: Request) -> Source | None:
    """SYNSET/ID.ply, with no split."""
    below = [each for name, each in folder.folders.items() if name in SYNSETS]
    if not below or len(below) < len(folder.folders):
        return None
    source = open_folder(replace(folder, stamps={}), request)
    if source is None:
        return None
    # Only the PLY set of Achlioptas et al. is known to have z up.
    is_ply = all(name.lower().endswith(".ply") for each in below for name in each.stamps) and any(
        each.stamps for each in below
    )
    return replace(
        source,
        layout="ShapeNet as PLY files" if is_ply else "ShapeNet in synset folders",
        class_names=tuple(SYNSETS[synset] for synset in source.class_names),
        up="z" if is_ply else None,
    )


def _labels(folder: Folder, synsets: list[str], numbers: Mapping[str, int]) -> list[int]:
    for unknown in set(synsets) - numbers.keys():
        raise PcsslError(
            f"The lists in {folder.path} name the unknown class {unknown!r}. {lists.RESTORE}"
        )
    return [numbers[synset] for synset in synsets]
