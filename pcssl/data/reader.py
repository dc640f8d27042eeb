"""Files, data sets and arrays as a model takes them, a few at a time."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np

from pcssl.data.catalog import texts
from pcssl.data.clouds import Clouds, Skipped
from pcssl.data.dataset import DataSet
from pcssl.data.given import Given, Item, is_several, items_of, shape_of_array
from pcssl.data.named import Whole, full_names, named_clouds, read_whole, warn_of
from pcssl.data.options import STORED_POINTS, DataOptions
from pcssl.data.preprocessing import Preprocessing
from pcssl.data.progress import showing_progress
from pcssl.data.readers.shape import Shape, UnreadableError
from pcssl.data.rows import pieces
from pcssl.data.sampling import Sampler
from pcssl.data.sources import MOST_POINTS, open_data
from pcssl.data.workers import Failure, failure_of, sample_files
from pcssl.errors import PcsslError, printable

logger = logging.getLogger(__name__)

_BATCH_BYTES = 16 << 20


class Stored(NamedTuple):
    """A split of a data set that holds no files of shapes, not yet turned or scaled."""

    data: DataSet
    clouds: Clouds


def refuse(skipped: Skipped) -> NoReturn:
    raise PcsslError(printable(str(skipped)))


@dataclass(frozen=True)
class Reader:
    """Attributes:
    preprocessing: the model's, with the wanted points and the up axis of the files.
    trained_on: the name of the model's data.
    least: the fewest points that the encoder takes.
    all_points: take every point of a cloud, and as many of a mesh's surface as it has vertices.
    options: for opening data sets.
    split: of data sets, the only one to read.
    on_skip: gets each file that cannot be used.
    """

    preprocessing: Preprocessing
    trained_on: str
    least: int = 1
    all_points: bool = False
    options: DataOptions = field(default_factory=DataOptions)
    split: str | None = None
    progress: bool = False
    on_skip: Callable[[Skipped], object] = refuse

    def batches(self, given: Given) -> Iterator[Clouds]:
        """Named and preprocessed clouds, in the order given, and a data set's split by split."""
        if self.all_points:
            for found in self.shapes(given):
                yield from self._in_pieces(found) if isinstance(found, Stored) else self._all(found)
            return
        for kind, items in groupby(items_of(given), key=lambda item: item.kind):
            if kind == "file":
                yield from self._files([item.name for item in items])
            elif kind == "array":
                yield from self._arrays(items)
            else:
                for source in (item.name for item in items):
                    data = self._open_among(source, given)
                    for stored in self._splits(source, data) if data else ():
                        yield from self._in_pieces(stored)

    def shapes(self, given: Given) -> Iterator[Whole | Stored]:
        """Each shape whole, or as it is stored where no file holds it."""
        for item in items_of(given):
            if item.kind == "array":
                yield Whole(item.name, self._shape_of(item), self.preprocessing)
            elif item.kind == "file":
                with self.skipping(item.name):
                    yield from read_whole(item.name, Path(item.name), self.preprocessing)
            elif data := self._open_among(item.name, given):
                yield from self._shapes_of_data(item.name, data)

    def _open_among(self, source: str, given: Given) -> DataSet | None:
        """One of several that cannot be opened, such as an empty folder, is skipped."""
        try:
            return self._open(source)
        except PcsslError as error:
            if not is_several(given):
                raise
            self.on_skip(Skipped(source, f"cannot be opened. {' '.join(str(error).split())}"))
            return None

    def _open(self, source: str) -> DataSet:
        points = max(STORED_POINTS, self.preprocessing.points)
        like, trained_on, progress = self.preprocessing, self.trained_on, self.progress
        data = open_data(
            source, self.options, like=like, trained_on=trained_on, points=points, progress=progress
        )
        if self.split and self.split not in data.splits:
            raise PcsslError(
                f"{data.name} has no {self.split} split, only: {', '.join(data.splits)}. Leave "
                "out --split."
            )
        # A file gives the same result in its folder as on its own.
        is_files, theirs = not data.source.sampled, data.chosen
        if theirs.up == like.up or not (is_files or theirs.frame != like.frame):
            return data
        logger.warning(
            f"Warning: reading {data.name} with --up {like.up}, as the model says, though such "
            f"data usually takes --up {theirs.up}."
        )
        return DataSet(data.source, theirs.model_copy(update={"up": like.up}), up_is_known=True)

    @contextmanager
    def skipping(self, name: str) -> Iterator[None]:
        """Hand a fault of one shape to `on_skip`."""
        try:
            yield
        except (UnreadableError, OSError) as error:
            self.on_skip(Skipped(name, failure_of(error).reason))

    @property
    def _sampler(self) -> Sampler:
        """A cloud's axes are found from as many points as a data set would store."""
        chosen = self.preprocessing
        points = max(chosen.points, STORED_POINTS * (chosen.frame == "principal"))
        return Sampler(points, chosen.sampling, chosen.features)

    @property
    def _batch_size(self) -> int:
        return max(1, _BATCH_BYTES // self._sampler.record.itemsize)

    def _prepared(self, clouds: Clouds, preprocessing: Preprocessing) -> Clouds:
        clouds = preprocessing.apply(clouds)
        return clouds if self.all_points else clouds.first_points(self.preprocessing.points)

    def _shape_of(self, item: Item) -> Shape:
        return shape_of_array(item, self.preprocessing.features, self.least)

    def _arrays(self, items: Iterator[Item]) -> Iterator[Clouds]:
        sampler = self._sampler
        while batch := list(islice(items, self._batch_size)):
            sampled = []
            for item in batch:
                with self.skipping(item.name):
                    sampled.append((item.name, sampler.sample(self._shape_of(item))))
            if sampled:
                yield self._prepared(named_clouds(sampled), self.preprocessing)

    def _files(self, names: Sequence[str]) -> Iterator[Clouds]:
        size = self._batch_size
        with showing_progress("Encoding files", len(names), self.progress) as show:
            for start in range(0, len(names), size):
                batch, sampled = names[start : start + size], []
                later = len(names) - start - len(batch)
                results = sample_files(self._sampler, Path.cwd(), batch, later)
                for name, result in zip(batch, results, strict=True):
                    if isinstance(result, Failure):
                        self.on_skip(Skipped(name, result.reason))
                    else:
                        warn_of(name, result.warnings)
                        sampled.append((name, result))
                if sampled:
                    yield self._prepared(named_clouds(sampled), self.preprocessing)
                show(start + len(batch))

    def _splits(self, source: str, data: DataSet) -> Iterator[Stored]:
        for split in [self.split] if self.split else data.splits:
            clouds, called = data.read_raw(split), full_names(source, data.source.catalog([split]))
            data.log_warnings()
            for name, reason in clouds.skipped:
                self.on_skip(Skipped(called(name), reason))
            names = texts([called(name) for name in np.asarray(clouds.names)])
            yield Stored(data, replace(clouds, names=names, skipped=()))

    def _in_pieces(self, stored: Stored) -> Iterator[Clouds]:
        data, clouds = stored
        if len(clouds) and clouds.facts is None and clouds.points < self.least:
            raise PcsslError(
                f"The clouds of {data.name} have {clouds.points} points, and this encoder needs "
                f"{self.least} or more. Use denser clouds."
            )
        with showing_progress("Encoding clouds", len(clouds), self.progress) as show:
            for piece in pieces(clouds.xyz):
                rows = np.arange(*piece.indices(len(clouds)))
                held = clouds.select(rows).with_arrays(lambda _, array: np.asarray(array))
                yield self._prepared(held, data.preprocessing)
                show(int(rows[-1]) + 1)

    def _all(self, whole: Whole) -> Iterator[Clouds]:
        points = len(whole.shape.xyz)
        if whole.shape.triangles is not None:
            points = max(points, self.preprocessing.points)
        with self.skipping(whole.name):
            if points > MOST_POINTS:
                raise UnreadableError(
                    f"has {points:,} points, and --points all takes {MOST_POINTS:,}. Pass a number."
                )
            yield whole.preprocessing.apply(whole.sampled(points, "random"))

    def _shapes_of_data(self, source: str, data: DataSet) -> Iterator[Whole | Stored]:
        splits = [self.split] if self.split else list(data.splits)
        catalog = data.source.catalog(splits)
        if catalog.file_of is None:
            yield from self._splits(source, data)
            return
        data.log_warnings()
        called = full_names(source, catalog)
        rows = np.concatenate([np.flatnonzero(catalog.splits == split) for split in splits])
        with showing_progress("Files", len(rows), self.progress) as show:
            for done, row in enumerate(rows, start=1):
                name, path = called(catalog.names[row]), catalog.file_of(catalog.names[row])
                with self.skipping(name):
                    yield from read_whole(
                        name, path, data.chosen, data.class_name(catalog.labels[row])
                    )
                show(done)
