"""A folder of anyone's files: which are shapes, and what the sub-folders say of them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcssl.data.catalog import (
    SPLIT_SPELLINGS,
    TEST,
    TRAIN,
    Catalog,
    Loaded,
    Request,
    Source,
    splits_in,
    texts,
)
from pcssl.data.clouds import UNLABELLED, Indices, Skipped
from pcssl.data.options import Up
from pcssl.data.sampling import Sampler
from pcssl.data.scenes import ScanCutter
from pcssl.data.store import Store
from pcssl.data.tree import Folder, stamp_of
from pcssl.data.workers import FileSampler

_SIDE_FILE = re.compile(
    r"(readme|licen[cs]e|copying|changelog|requirements)\b.*\.txt$", re.IGNORECASE
)
_SIDE_FILE_STARTS = "rlcRLC"
_NO_CLASS = ("unlabelled", "unlabeled")
_NOT_A_CLASS = ("labelled", "labeled")
_STACK_OF_A_SPLIT = re.compile(
    rf"(?:.*[_-])?({'|'.join(SPLIT_SPELLINGS)})[_-]?\d*\.(?:h5|hdf5|npz|npy)"
)
_MOST_STACKS = 256


def sampler_for(request: Request) -> Sampler:
    return Sampler(
        request.points, request.sampling or "random", request.features, request.point_labels
    )


def _sampler_or_cutter(request: Request) -> FileSampler:
    sampler = sampler_for(request)
    return ScanCutter(sampler, *request.cutting) if request.cutting else sampler


def file_catalog(
    store: Store,
    names: Sequence[str],
    splits: Sequence[str],
    labels: Sequence[int],
    groups: Sequence[str] | None = None,
) -> Catalog:
    """A catalog whose rows are files of `store`."""
    column = texts(names)

    def load(rows: Indices) -> Loaded:
        clouds, owners, warnings = store.load(column[rows].tolist())
        return Loaded(clouds, rows[owners], warnings)

    no_groups = np.full(len(names), "", dtype=object)
    return Catalog(
        column,
        texts(splits),
        np.array(labels, dtype=np.int64),
        texts(groups) if groups else no_groups,
        load,
        store.root.joinpath,
    )


def open_file(path: Path, request: Request) -> Source:
    """One shape, or one stack of clouds."""
    store = Store(
        path.parent,
        {path.name: stamp_of(path.stat())},
        _sampler_or_cutter(request),
        request.progress,
    )
    catalog = file_catalog(store, [path.name], [TRAIN], [UNLABELLED])
    return Source(
        path.stem,
        "one file",
        (TRAIN,),
        lambda _: catalog,
        benchmark=False,
        whole=False,
        likely_up=_likely_up([path.name]),
    )


class _Place(NamedTuple):
    prefix: str
    files: list[str]
    stamps: Mapping[str, int]
    split: str
    class_name: str | None


def open_folder(tree: Folder, request: Request) -> Source | None:
    """Every shape below `tree`, or None if there is none."""
    places = list(_places(tree, "", TRAIN, None))
    names = [place.prefix + name for place in places for name in place.files]
    if not names:
        return None
    stamps = dict(zip(names, (p.stamps[name] for p in places for name in p.files), strict=True))
    class_names = _class_names(places)
    numbers = {name: number for number, name in enumerate(class_names)}
    splits: list[str] = []
    labels: list[int] = []
    for place in places:
        splits += [place.split] * len(place.files)
        labels += [numbers.get(place.class_name or "", UNLABELLED)] * len(place.files)
    if set(splits) == {TRAIN}:
        splits = _splits_of_stacks(names) or splits
    catalog = file_catalog(
        Store(tree.path, stamps, _sampler_or_cutter(request), request.progress),
        names,
        splits,
        labels,
    )
    closed = [
        Skipped(prefix, f"cannot be listed: {f.error}.") for prefix, f in tree.walk() if f.error
    ]
    return Source(
        tree.name,
        "a folder of shapes",
        splits_in(splits),
        lambda _: catalog,
        class_names,
        likely_up=_likely_up(names),
        benchmark=False,
        whole=False,
        notes=tuple(f"The folder {each}" for each in closed),
    )


def _places(folder: Folder, prefix: str, split: str, class_name: str | None) -> Iterator[_Place]:
    """A file's class is its first folder that is not named for a split and wraps no others."""
    files = sorted(
        n for n in folder.stamps if n[0] not in _SIDE_FILE_STARTS or not _SIDE_FILE.match(n)
    )
    if files:
        yield _Place(prefix, files, folder.stamps, split, class_name)
    below = {n: f for n, f in folder.folders.items() if any(each.stamps for _, each in f.walk())}
    named = {
        name: SPLIT_SPELLINGS[name.lower()] for name in below if name.lower() in SPLIT_SPELLINGS
    }
    plain = [name for name in below if name.lower() not in (*_NO_CLASS, *_NOT_A_CLASS)]
    # Among car/ and ship/, a lone train/ is a class; so is valid/ beside invalid/.
    if len(named) == 1 < len(plain) and next(iter(named)).lower() in ("train", "training", "valid"):
        named = {}
    within_split = any(part in SPLIT_SPELLINGS for part in prefix.lower().split("/"))
    is_wrapper = len(plain) == 1 and not within_split and bool(below[plain[0]].folders)
    for name, child in below.items():
        label = class_name
        if label is None and name.lower() in _NO_CLASS:
            label = ""
        elif label is None and name in plain and name not in named and not is_wrapper:
            label = name
        inner = TEST if split == TEST else named.get(name, split)
        yield from _places(child, f"{prefix}{name}/", inner, label)


def _class_names(places: Sequence[_Place]) -> tuple[str, ...]:
    """None where the folders do not tell classes apart: one for all files, or one for each."""
    members: dict[str, int] = {}
    for place in places:
        if place.class_name:
            members[place.class_name] = members.get(place.class_name, 0) + len(place.files)
    return natural_order(members) if len(members) > 1 and max(members.values()) > 1 else ()


def natural_order(names: Mapping[str, int] | set[str]) -> tuple[str, ...]:
    """Sorted without regard to case, and with 2 before 10."""
    return tuple(
        sorted(
            names,
            key=lambda name: (re.sub(r"\d+", lambda m: m[0].zfill(20), name.casefold()), name),
        )
    )


def _splits_of_stacks(names: Sequence[str]) -> list[str] | None:
    """The splits of a few files that all have names such as train.h5 and parts_test_0.npz."""
    if len(names) > _MOST_STACKS:
        return None
    matches = [_STACK_OF_A_SPLIT.fullmatch(name.rpartition("/")[2].lower()) for name in names]
    splits = [SPLIT_SPELLINGS[match[1]] for match in matches if match]
    return splits if TRAIN in splits and len(splits) == len(names) else None


def _likely_up(names: Sequence[str]) -> Up:
    return "z" if all(name.lower().endswith((".las", ".laz")) for name in names) else "y"
