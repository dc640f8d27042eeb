"""The cache of a folder's sampled clouds: a file of records that only grows, and its index."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple, Self
from uuid import uuid4
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from pcssl.data.cache import cache_entry
from pcssl.data.clouds import FACTS, Clouds, Indices, Skipped
from pcssl.data.progress import showing_progress
from pcssl.data.rows import MappedFile, take
from pcssl.data.workers import Failure, FileSampler, sample_files
from pcssl.files import replacing

_INDEX = "index.npz"
_ENTRY = np.dtype([("stamp", "<i8"), ("first", "<i8"), ("clouds", "<i8")])
# No file has this stamp, so an entry with it is read again.
_STALE = -1


class Stored(NamedTuple):
    """Clouds, the place of each one's file among those asked for, and warnings."""

    clouds: Clouds
    owners: Indices
    warnings: list[str]


@dataclass
class _Index:
    """Where each file's clouds are.

    Attributes:
        records: the name of the file of records.
        facts: one for each record, in use or not.
        remarks: by file, why it has no clouds, or what was odd about it.
    """

    records: str = field(default_factory=lambda: f"{uuid4().hex}.bin")
    names: list[str] = field(default_factory=list)
    entries: NDArray[np.void] = field(default_factory=lambda: np.empty(0, _ENTRY))
    facts: NDArray[np.void] = field(default_factory=lambda: np.empty(0, FACTS))
    remarks: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path, record_bytes: int) -> Self:
        """An empty index if there is none, or if the cache is damaged."""
        try:
            with np.load(folder / _INDEX) as arrays:
                fields = json.loads(arrays["texts"].tobytes())
                index = cls(entries=arrays["entries"], facts=arrays["facts"], **fields)
            whole = (folder / index.records).stat().st_size >= len(index.facts) * record_bytes
        except (OSError, ValueError, KeyError, EOFError, BadZipFile):
            return cls()
        return index if whole else cls()

    def write(self, folder: Path) -> None:
        texts = json.dumps({"records": self.records, "names": self.names, "remarks": self.remarks})
        with replacing(folder / _INDEX) as scratch, scratch.open("wb") as file:
            np.savez(
                file,
                texts=np.frombuffer(texts.encode(), np.uint8),
                entries=self.entries,
                facts=self.facts,
            )
        for leftover in set(folder.iterdir()) - {folder / _INDEX, folder / self.records}:
            leftover.unlink()

    def find(self, names: Sequence[str]) -> NDArray[np.void]:
        """The entry of each name; a stale one where there is none."""
        if names == self.names:
            return self.entries
        places = dict(zip(self.names, range(len(self.names)), strict=True))
        found = np.fromiter(map(places.get, names, repeat(-1)), np.int64, len(names))
        return np.append(self.entries, np.array((_STALE, 0, 0), _ENTRY))[found]


@dataclass(frozen=True)
class Store:
    """The files of one folder, with a stamp for each that changes when the file does."""

    root: Path
    stamps: Mapping[str, int]
    sampler: FileSampler
    progress: bool = True

    def load(self, names: list[str]) -> Stored:
        """Sample those of `names` that the cache lacks, and map the clouds of all."""
        record = self.sampler.record
        lone_file = next(iter(self.stamps)) if len(self.stamps) == 1 else None
        with cache_entry("clouds", str(self.root.resolve()), lone_file, self.sampler) as folder:
            index = _Index.read(folder, record.itemsize)
            entries = index.find(names)
            changed = np.flatnonzero(entries["stamp"] != self._stamps(names))
            if len(changed):
                self._update(folder, index, [names[place] for place in changed])
                entries = index.find(names)
            (folder / index.records).touch()
            file = MappedFile(folder / index.records)
        owners, rows = _spread(entries)
        fields = {
            name: take(file.rows(record, name, len(index.facts)), rows)
            for name in record.names or ()
        }
        skipped, warnings = [], []
        for place, name in enumerate(names if index.remarks else ()):
            if name in index.remarks and entries["clouds"][place]:
                warnings.append(f"{name} {index.remarks[name]}")
            elif name in index.remarks:
                skipped.append(Skipped(name, index.remarks[name]))
        clouds = Clouds(
            fields.pop("xyz"), point_fields=fields, facts=index.facts[rows], skipped=tuple(skipped)
        )
        return Stored(clouds, owners, warnings)

    def _stamps(self, names: Sequence[str]) -> Indices:
        return np.fromiter(map(self.stamps.get, names, repeat(0)), np.int64, len(names))

    def _update(self, folder: Path, index: _Index, names: list[str]) -> None:
        self._forget_changed(folder, index, set(names))
        entries: list[Any] = []
        facts, end = bytearray(index.facts.tobytes()), len(index.facts)
        with (folder / index.records).open("ab") as records:
            records.truncate(end * self.sampler.record.itemsize)
            try:
                with showing_progress("Reading files", len(names), self.progress) as show:
                    results = sample_files(self.sampler, self.root.absolute(), names)
                    for name, result in zip(names, results, strict=True):
                        stamp = self.stamps.get(name, _STALE)
                        if isinstance(result, Failure):
                            index.remarks[name] = result.reason
                            entries.append((stamp if result.lasting else _STALE, 0, 0))
                            continue
                        records.write(result.records.view(np.uint8).data)
                        facts += result.facts.tobytes()
                        if result.warnings:
                            index.remarks[name] = " ".join(result.warnings)
                        entries.append((stamp, end, len(result.facts)))
                        end += len(result.facts)
                        show(len(entries))
            # After an interruption too, so that the next run goes on from here.
            finally:
                records.flush()
                os.fsync(records.fileno())
                index.names += names[: len(entries)]
                index.entries = np.append(index.entries, np.array(entries, _ENTRY))
                index.facts = np.frombuffer(
                    facts, FACTS, sum(each[2] for each in entries) + len(index.facts)
                )
                index.write(folder)

    def _forget_changed(self, folder: Path, index: _Index, unwanted: set[str]) -> None:
        """Drop the entries of changed files, and their records once those are the larger part."""
        current = index.entries["stamp"] == self._stamps(index.names)
        current &= np.array([name not in unwanted for name in index.names], dtype=bool)
        index.names = [name for name, kept in zip(index.names, current, strict=True) if kept]
        index.entries = index.entries[current]
        index.remarks = {name: index.remarks[name] for name in index.names if name in index.remarks}
        _, rows = _spread(index.entries)
        if 2 * len(rows) >= len(index.facts):
            return
        size, fresh = self.sampler.record.itemsize, _Index().records
        with (folder / index.records).open("rb") as old, (folder / fresh).open("wb") as new:
            for row in rows:
                old.seek(row * size)
                new.write(old.read(size))
        index.records, index.facts = fresh, index.facts[rows]
        index.entries["first"] = np.cumsum(index.entries["clouds"]) - index.entries["clouds"]


def _spread(entries: NDArray[np.void]) -> tuple[Indices, Indices]:
    """For each cloud of the entries, its entry and its record."""
    counts = entries["clouds"]
    owners = np.repeat(np.arange(len(entries)), counts)
    return owners, np.arange(len(owners)) + (entries["first"] - (np.cumsum(counts) - counts))[
        owners
    ]
