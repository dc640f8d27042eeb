"""From files, folders and data sets to a file of embeddings."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pcssl.data import DataOptions
from pcssl.data.clouds import Skipped
from pcssl.data.writers.tables import write_embeddings
from pcssl.model.embedding import embedded
from pcssl.model.pretrained import Model, Points
from pcssl.workflows.use import Outcome, Paths, at_least_one, listed, loaded, output_file


@dataclass(frozen=True)
class EmbedResult(Outcome):
    features: int

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"features": self.features}


def embed(
    model: Model | str | Path,
    paths: Paths,
    out: str | Path,
    options: DataOptions | None = None,
    *,
    points: Points = None,
    split: str | None = None,
    device: str = "auto",
    force: bool = False,
    progress: bool = True,
) -> EmbedResult:
    """Write the embeddings of many shapes, as `pcssl embed` does. Bad files are skipped.

    Args:
        model: a run folder, a model file, or what `pcssl.load` returned.
        paths: files, folders and data sets.
        out: a file that ends in .npz or .csv.
        options: how to read them. What they leave open follows the model.
        points: the most to take of each, or "all"; by default the model's own count.
        split: of data sets, the only one to read.
        device: auto, cpu, cuda or cuda:N.
        force: replace the file at `out`.
        progress: show progress on stderr.

    Raises:
        PcsslError: if the model or the options are wrong, or no shape can be read.
    """
    model, given, skipped = loaded(model, device), listed(paths), list[Skipped]()
    model.description.require_whole_shapes()
    reader = model.reader(points, options, split, progress, skipped.append)
    out = output_file(out, (".npz", ".csv"), force, [*given, reader.options.labels])
    width = model.encoder.out_features
    parts = at_least_one(embedded(model.encoder, reader, given), skipped)
    return EmbedResult(width, out=out, clouds=write_embeddings(out, width, parts), skipped=skipped)
