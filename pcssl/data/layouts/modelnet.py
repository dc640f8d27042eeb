"""ModelNet as resampled text and as OFF meshes, and ModelNet10 within ModelNet40."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from pcssl.data.catalog import TEST, TRAIN, Catalog, Request, Source, splits_in
from pcssl.data.folder import file_catalog, open_folder, sampler_for
from pcssl.data.layouts import lists
from pcssl.data.layouts.classes import MODELNET10, MODELNET40
from pcssl.data.store import Store
from pcssl.data.tree import Folder
from pcssl.errors import PcsslError

_VARIANTS = ("modelnet40", "modelnet10")
_PUBLISHED_MESHES = {"ModelNet40": 12_311, "ModelNet10": 4_899}


def open_resampled(folder: Folder, request: Request) -> Source | None:
    """CLASS/CLASS_0001.txt, with lists for ModelNet40 and ModelNet10."""
    variants = tuple(
        v for v in _VARIANTS if folder.file(f"{v}_train.txt") or folder.file(f"{v}_shape_names.txt")
    )
    if not variants:
        return None
    variant = request.variant if request.variant in variants else variants[0]
    paths = {split: folder.file(f"{variant}_{split}.txt") for split in (TRAIN, TEST)}
    if not paths[TRAIN]:
        raise PcsslError(f"{folder.path} has no {variant}_train.txt. {lists.RESTORE}")
    split_of, notes = lists.one_split_each({s: lists.entries(p) for s, p in paths.items() if p})
    class_list = folder.file(f"{variant}_shape_names.txt")
    default = MODELNET40 if variant == _VARIANTS[0] else MODELNET10
    class_names = lists.class_list(class_list) if class_list else default
    classes = [shape.rpartition("_")[0] for shape in split_of]
    for unknown in set(classes) - set(class_names):
        raise PcsslError(
            f"The lists in {folder.path} name the unknown class {unknown!r}. {lists.RESTORE}"
        )
    names = [f"{name}/{shape}.txt" for name, shape in zip(classes, split_of, strict=True)]
    # The protocol takes the first points of these files.
    sampler = replace(
        sampler_for(request),
        sampling="farthest" if request.sampling == "farthest" else "first",
        column_names=("nx", "ny", "nz"),
    )
    store = Store(folder.path, folder.all_stamps(), sampler, request.progress)
    catalog = file_catalog(
        store, names, list(split_of.values()), list(map(class_names.index, classes))
    )
    return Source(
        folder.name if variant == variants[0] else f"{folder.name} ({variant})",
        f"ModelNet{variant[-2:]} as resampled text",
        splits_in(split_of.values()),
        lambda _: catalog,
        class_names,
        up="y",
        variants=variants,
        notes=notes,
    )


def open_meshes(folder: Folder, request: Request) -> Source | None:
    """CLASS/train/CLASS_0001.off. No list says which files belong, so a damaged one is skipped."""
    classes = {name: below for name, below in folder.folders.items() if below.folder(TRAIN)}
    if len(classes) < 2 or not classes.keys() <= set(MODELNET40):
        return None
    for name, below in classes.items():
        files = (file for _, each in below.walk() for file in each.stamps)
        if not any(file.startswith(f"{name}_") and file.endswith(".off") for file in files):
            return None
    # The downloads keep notes and tables beside the class folders.
    source = open_folder(replace(folder, stamps={}), request)
    if source is None:
        return None
    title = "ModelNet10" if classes.keys() <= set(MODELNET10) else "ModelNet40"
    found, published = len(source.catalog(source.splits).names), _PUBLISHED_MESHES[title]
    note = f"It has {found:,} files and {title} has {published:,}, so scores do not compare."
    notes = source.notes + (note,) * (found != published)
    source = replace(source, layout=f"{title} as OFF meshes", up="z", benchmark=True, notes=notes)
    return with_modelnet10(source, request)


def with_modelnet10(source: Source, request: Request) -> Source:
    """Offer ModelNet10 as a variant of a set that has its classes, and take it if asked."""
    if not set(MODELNET10) <= set(source.class_names):
        return source
    if source.class_names == MODELNET10:
        return replace(source, variants=_VARIANTS[1:])
    if request.variant != "modelnet10":
        return replace(source, variants=_VARIANTS)
    renumbered = np.array(
        [MODELNET10.index(n) if n in MODELNET10 else -1 for n in (*source.class_names, "")]
    )

    def catalog(splits: Collection[str]) -> Catalog:
        whole = source.catalog(splits)
        labels = renumbered[whole.labels]
        return replace(whole, labels=labels).select(np.flatnonzero(labels >= 0))

    return replace(
        source,
        name=f"{source.name} (modelnet10)",
        layout=f"ModelNet10 out of {source.layout}",
        catalog=catalog,
        class_names=MODELNET10,
        variants=_VARIANTS,
    )
