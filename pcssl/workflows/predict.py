"""Classes of shapes as a table, and classes of their points as PLY files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, count
from os.path import abspath, commonpath
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcssl.data import DataOptions
from pcssl.data.clouds import Skipped
from pcssl.data.given import items_of
from pcssl.data.readers import READERS
from pcssl.data.writers.ply import write_labelled_ply
from pcssl.data.writers.tables import number_cells, text_cell, write_csv
from pcssl.encoders.tasks import Segmenter
from pcssl.errors import PcsslError
from pcssl.files import prepare_output
from pcssl.model.classification import Predictions, classified
from pcssl.model.pretrained import Model, Points
from pcssl.model.segmentation import PointLabeller, Segmentation
from pcssl.workflows.use import (
    Outcome,
    Paths,
    at_least_one,
    lies_within,
    listed,
    loaded,
    output_file,
)

DEFAULT_FOLDER = "predictions"


class LabelledFile(NamedTuple):
    """A shape's name, the PLY file with its labels, and how many points each class got."""

    name: str
    file: str
    points: dict[str, int]


@dataclass(frozen=True)
class PredictResult(Outcome):
    """Attributes:
    predictions: a classifier's, unless they were written to a file.
    files: those of a segmenter.
    """

    class_names: tuple[str, ...]
    predictions: Predictions | None = None
    files: list[LabelledFile] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        fields = super().to_json() | {"class_names": self.class_names}
        if found := self.predictions:
            rows = zip(found.names, found.labels, found.probabilities.tolist(), strict=True)
            fields["predictions"] = [
                {"name": name, "label": label, "probability": max(row), "probabilities": row}
                for name, label, row in rows
            ]
        return fields | ({"files": [each._asdict() for each in self.files]} if self.files else {})


def predict(
    model: Model | str | Path,
    paths: Paths,
    out: str | Path | None = None,
    options: DataOptions | None = None,
    *,
    category: str | None = None,
    block_size: float | None = None,
    points: Points = None,
    split: str | None = None,
    device: str = "auto",
    force: bool = False,
    progress: bool = True,
) -> PredictResult:
    """Classify shapes, or label all their points, as `pcssl predict` does. Bad files are skipped.

    For a classifier, `out` is a CSV file. For a segmenter it is a folder, by default
    ./predictions, or for one shape a PLY file. `category` and `block_size` are those of
    `Model.segment`, and the other arguments those of `pcssl.embed`.
    """
    model, given, skipped = loaded(model, device), listed(paths), list[Skipped]()
    network, about = model.require_head(), model.description
    reader = model.reader(points, options, split, progress, skipped.append)
    names = about.class_names
    if isinstance(network, Segmenter):
        labeller = PointLabeller(network, about, reader, category, block_size)
        out = Path(out or DEFAULT_FOLDER).expanduser()
        files = _write_plys(at_least_one(labeller.segmented(given), skipped), given, out, force)
        return PredictResult(names, files=files, out=out, clouds=len(files), skipped=skipped)
    if category is not None or block_size is not None:
        raise PcsslError(
            "This model classifies whole clouds. Leave out --category and --block-size."
        )
    parts = at_least_one(classified(network, about, reader, given), skipped)
    if out is None:
        found = Predictions.joined(parts, names)
        return PredictResult(names, found, out=None, clouds=len(found.names), skipped=skipped)
    out = output_file(out, [".csv"], force, [*given, reader.options.labels])
    header = ["name", "label", "probability", *(f"p_{name}" for name in names)]
    rows = (
        (text_cell(name), text_cell(label), number_cells(np.append(row.max(), row)))
        for part in parts
        for name, label, row in zip(part.names, part.labels, part.probabilities, strict=True)
    )
    return PredictResult(names, out=out, clouds=write_csv(out, header, rows), skipped=skipped)


def _write_plys(
    found: Iterator[Segmentation], given: Sequence[str], out: Path, force: bool
) -> list[LabelledFile]:
    sources, is_file = [Path(each).expanduser() for each in given], out.suffix.lower() == ".ply"
    if is_file:
        prepare_output(out, force, inputs=sources)
        first = next(found)
        if next(found, None) is not None:
            raise PcsslError(
                f"{out} is one file, and there are several shapes. Pass --out a folder."
            )
        return [_write(first, out)]
    if out.is_file() or out.suffix.lower() in (".csv", *READERS):
        raise PcsslError(
            f"--out is {out}. Pass a folder, or for one shape a file that ends in .ply."
        )
    top, files, taken = _common_folder(given), [], set[str]()
    for each in found:
        path = out / _output_name(each.name, top, taken)
        if lies_within(path, sources):
            raise PcsslError(f"{path} is among the inputs. Pass --out a folder outside them.")
        files.append(_write(each, prepare_output(path, force)))
    return files


def _common_folder(given: Sequence[str]) -> Path:
    """The deepest one that holds all the shapes. Any data set counts as a folder."""
    places = [(item.kind, _plain(item.name)) for item in items_of(given)]
    folders = [path if kind == "data" else path.parent for kind, path in places]
    return Path(commonpath(folders or [Path.cwd()]))


def _plain(name: str) -> Path:
    return Path(abspath(name))  # noqa: PTH100 (a link keeps its own name)


def _output_name(name: str, top: Path, taken: set[str]) -> Path:
    """The shape's place below `top`, as PLY, unlike any name `taken`."""
    path = _plain(name)
    inner = path.relative_to(top) if top in path.parents else Path(path.name)
    stem = inner.stem if inner.suffix.lower() in READERS else inner.name
    stems = chain([stem, inner.name], (f"{stem}_{number}" for number in count(2)))
    choices = (inner.with_name(f"{each}.ply") for each in stems)
    chosen = next(each for each in choices if str(each).casefold() not in taken)
    taken.add(str(chosen).casefold())
    return chosen


def _write(found: Segmentation, path: Path) -> LabelledFile:
    names = found.class_names
    write_labelled_ply(path, found.xyz, found.labels, found.confidence, names, found.triangles)
    counts = np.bincount(found.labels[found.labels >= 0], minlength=len(names)).tolist()
    return LabelledFile(
        found.name, str(path), {n: c for n, c in zip(names, counts, strict=True) if c}
    )
