"""From another project's checkpoint to a model file."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pcssl.data.blocks import BLOCK_POINTS
from pcssl.data.layouts import classes as benchmarks
from pcssl.data.preprocessing import Preprocessing
from pcssl.errors import PcsslError
from pcssl.files import check_free
from pcssl.model.checkpoint import read_checkpoint
from pcssl.model.description import (
    MODEL_FILE,
    PROTOCOL_POINTS,
    Blocks,
    Description,
    Labelling,
    Origin,
)
from pcssl.model.export.metadata import described_by
from pcssl.model.file import save
from pcssl.model.foreign import Layout, fill, own_layout, recognize
from pcssl.model.network import create_network
from pcssl.model.pretrained import Model
from pcssl.workflows.provenance import versions

# A head is taken for that of the benchmark with as many classes.
_BENCHMARKS = {
    "classify": {
        "ModelNet40": benchmarks.MODELNET40,
        "ModelNet10": benchmarks.MODELNET10,
        "ScanObjectNN": benchmarks.SCANOBJECTNN,
    },
    "partseg": {"ShapeNetPart": benchmarks.PARTS},
    "semseg": {"S3DIS": benchmarks.S3DIS},
}
_POINTS = {"partseg": 2048, "semseg": BLOCK_POINTS}
_FEATURES: dict[int, Any] = {3: (), 6: ("normals",), 9: ("color",)}


@dataclass(frozen=True)
class ImportResult:
    """Attributes:
    classes_of: the benchmark whose class names were assumed.
    left_out: the checkpoint's modules that are no part of the network.
    is_stated: whether pcssl exported it, so that nothing had to be assumed.
    """

    path: Path
    model: Model
    layers: int
    classes_of: str | None
    left_out: tuple[str, ...]
    is_stated: bool

    def to_json(self) -> dict[str, Any]:
        about = self.model.description
        return {
            "model": str(self.path),
            "task": about.task,
            "encoder": about.encoder.name,
            "k": about.encoder.options.get("k"),
            "pooling": about.encoder.options.get("pooling", "max"),
            "inputs": list(about.inputs),
            "classes": len(about.class_names),
            "classes_of": self.classes_of,
            "layers": self.layers,
            "left_out": self.left_out,
            "stated": self.is_stated,
        }


def import_checkpoint(
    checkpoint: str | Path,
    out: str | Path,
    *,
    k: int | None = None,
    pooling: str | None = None,
    class_names: Sequence[str] = (),
    variant: str | None = None,
    force: bool = False,
) -> ImportResult:
    """Write the network in `checkpoint` as a model file, as `pcssl import` does.

    Args:
        checkpoint: a PyTorch file in one of the layouts of docs/import.md.
        out: the model file, or an existing folder for it.
        k: a DGCNN's neighbours; 20 by default, and 40 for part segmentation but OcCo's.
        pooling: max or max-mean; by default as the head needs, or max for OcCo's files alone.
        class_names: of the head's outputs, in order.
        variant: the area of S3DIS that it was trained without, or the benchmark's form.
        force: replace `out`.

    Raises:
        PcsslError: unless every layer can be filled. Nothing is written then.
    """
    source, target = Path(checkpoint).expanduser(), Path(out).expanduser()
    target = target / MODEL_FILE if target.is_dir() else target
    if target.resolve() == source.resolve():
        raise PcsslError(f"--out is the checkpoint itself, {source}. Pass a new file.")
    check_free(target, force)
    weights = read_checkpoint(source)
    with source.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    origin = Origin(versions=versions(), imported_from={"file": source.name, "sha256": digest})
    if weights.metadata is None:
        layout = recognize(weights, k, pooling)
        names, benchmark = _class_names(layout, class_names, source)
        description = _as_the_field_trains(layout, names, origin)
    else:
        description, benchmark = described_by(weights.metadata, origin, source), None
        layout = own_layout(description)
        _require_as_stated(description, source, k, pooling, class_names)
    labelling = Labelling(variant=variant and variant.lower())
    description = description.model_copy(update={"labelling": labelling})
    encoder, network = create_network(description)
    left_out = fill(weights, layout, encoder, network)
    (network or encoder).eval()
    model = Model(encoder, description, network=network)
    target.parent.mkdir(parents=True, exist_ok=True)
    save(model, target)
    is_stated = weights.metadata is not None
    return ImportResult(target, model, len(layout.names), benchmark, tuple(left_out), is_stated)


def _as_the_field_trains(layout: Layout, names: tuple[str, ...], origin: Origin) -> Description:
    channels = layout.encoder.options["in_channels"]
    has_position = channels == 9
    blocks = None
    if has_position or layout.task == "semseg":
        blocks = Blocks(room_position=has_position, network_up="z")
    # In a scene, the three channels after xyz are colour.
    features = _FEATURES[9 if blocks and channels > 3 else channels]
    return Description(
        task=layout.task,
        encoder=layout.encoder,
        preprocessing=Preprocessing(
            points=_POINTS.get(layout.task, PROTOCOL_POINTS),
            up="z" if blocks else "y",
            features=features,
        ),
        blocks=blocks,
        class_names=names,
        categories=benchmarks.PARTS_BY_CATEGORY if layout.task == "partseg" else {},
        origin=origin,
    )


def _require_as_stated(
    about: Description, source: Path, k: int | None, pooling: str | None, names: Sequence[str]
) -> None:
    options = about.encoder.options
    pairs = {
        "k": (k, options.get("k")),
        "pooling": (pooling, options.get("pooling", "max")),
        "class-names": (tuple(names) or None, about.class_names),
    }
    for flag, (given, stated) in pairs.items():
        if given not in (None, stated):
            raise PcsslError(
                f"{source} was exported by pcssl, and states otherwise. Leave out --{flag}."
            )


def _class_names(
    layout: Layout, given: Sequence[str], source: Path
) -> tuple[tuple[str, ...], str | None]:
    if layout.task == "partseg" and layout.classes != len(benchmarks.PARTS):
        raise PcsslError(
            f"{source} has {layout.classes} parts, not the 50 of ShapeNetPart, so the parts of its "
            "categories are unknown. Save it without its head, and fine-tune that."
        )
    if given and (len(set(given)), len(given)) != (layout.classes, layout.classes):
        raise PcsslError(
            f"--class-names has {len(set(given))} different names, but {source} has "
            f"{layout.classes or 'no'} outputs. Give one name for each."
        )
    for benchmark, names in _BENCHMARKS.get(layout.task, {}).items():
        if not given and len(names) == layout.classes:
            return names, benchmark
    return tuple(given or map(str, range(layout.classes))), None
