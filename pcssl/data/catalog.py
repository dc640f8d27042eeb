"""What a layout finds, before any cloud is read."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from pcssl.data.clouds import Clouds, Indices, Texts
from pcssl.data.options import STORED_POINTS, Up

TRAIN, VALIDATION, TEST = SPLITS = ("train", "validation", "test")
SPLIT_SPELLINGS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}


class Loaded(NamedTuple):
    """Clouds, and the catalog's row for each: a file may give several, or none."""

    clouds: Clouds
    rows: Indices
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Catalog:
    """One row for each file, or for each cloud of a benchmark's shards."""

    names: Texts
    splits: Texts
    labels: Indices
    groups: Texts
    load: Callable[[Indices], Loaded]
    file_of: Callable[[str], Path] | None = None  # by name, where files hold the whole shapes

    def select(self, rows: Indices) -> Self:
        def load(wanted: Indices) -> Loaded:
            loaded = self.load(rows[wanted])
            return loaded._replace(rows=np.searchsorted(rows, loaded.rows))

        columns = {
            name: getattr(self, name)[rows] for name in ("names", "splits", "labels", "groups")
        }
        return replace(self, load=load, **columns)


class Cutting(NamedTuple):
    """A user's files are scans, to be cut into blocks of this side, in their own units."""

    side: float
    up: str


@dataclass(frozen=True)
class Request:
    """What a layout is asked for. `sampling` is None unless the user or a model chose it."""

    points: int = STORED_POINTS
    sampling: str | None = None
    features: tuple[str, ...] = ()
    point_labels: str | None = None
    variant: str | None = None
    progress: bool = True
    cutting: Cutting | None = None


@dataclass(frozen=True)
class Source:
    """A data set as its files give it.

    Attributes:
        layout: what was recognised, in words.
        catalog: gives one that covers at least the splits named, and opens no other's files.
        up: the up axis, where it is known.
        likely_up: what is taken where neither the user nor a model knows it.
        benchmark: whether the splits are a protocol's, to be used as they are.
        whole: whether a split with a file missing is refused.
        sampled: whether the points are already chosen, so that no sampling applies.
        variants: the names that --variant takes.
        defaults: the scale, features and sampling that a packed file was made with.
        notes: what the user should know, in sentences.
    """

    name: str
    layout: str
    splits: tuple[str, ...]
    catalog: Callable[[Collection[str]], Catalog]
    class_names: tuple[str, ...] = ()
    point_class_names: tuple[str, ...] = ()
    up: Up | None = None
    likely_up: Up = "y"
    benchmark: bool = True
    whole: bool = True
    sampled: bool = False
    variants: tuple[str, ...] = ()
    defaults: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def texts(values: Sequence[str]) -> Texts:
    return np.fromiter(values, dtype=object, count=len(values))


def splits_in(column: Collection[str]) -> tuple[str, ...]:
    present = set(column)
    return tuple(split for split in SPLITS if split in present)
