"""From a model to a checked file that runs without pcssl."""

import json
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pcssl.errors import PcsslError
from pcssl.files import prepare_output, replacing
from pcssl.model.description import find_model_file
from pcssl.model.export import FORMATS

if TYPE_CHECKING:
    from pcssl.model.export.agreement import Agreement
    from pcssl.model.pretrained import Model

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExportResult:
    """Attributes:
    metadata: what the file says about itself.
    agreement: how close the file's output is to the model's.
    """

    path: Path
    format: str
    metadata: dict[str, Any]
    agreement: "Agreement"

    def to_json(self) -> dict[str, Any]:
        return {
            "file": str(self.path),
            "format": self.format,
            "bytes": self.path.stat().st_size,
            "check": self.agreement._asdict(),
            "metadata": self.metadata,
        }


def export_model(
    model: "str | Path | Model", out: str | Path, *, encoder_only: bool = False, force: bool = False
) -> ExportResult:
    """Write a file that runs without pcssl, as `pcssl export` does. docs/export.md describes it.

    Args:
        model: a run folder, a model file or a loaded model, which is left as it is.
        out: ends in .onnx, .pt2 (torch.export) or .pth (a state dict with the field's names).
        encoder_only: leave out the head, so that the file gives embeddings.
        force: replace `out`.

    Raises:
        PcsslError: if the format cannot hold the model, or the file does not give the model's
            output. Nothing is written then.
    """
    path = Path(out).expanduser()
    suffix = path.suffix[1:].lower()
    if suffix not in FORMATS.names:
        raise PcsslError(
            f"--out {path} names no format. End it in .onnx, in .pt2 for torch.export, or in .pth "
            "for a state dict with the field's key names."
        )
    sources = [find_model_file(model)] if isinstance(model, str | Path) else []
    path = prepare_output(path, force, inputs=sources)

    # Imported late, so that the mistakes above are reported without the wait for torch.
    from pcssl.model.export.agreement import measure_agreement
    from pcssl.model.export.base import Exportable
    from pcssl.model.export.metadata import export_metadata
    from pcssl.model.file import load

    loaded = load(model) if isinstance(model, str | Path) else model
    exportable = Exportable(_without_head(loaded) if encoder_only else loaded)
    file, metadata = FORMATS.load(suffix)(exportable), export_metadata(exportable)
    logger.info(f"Exporting {loaded.description.encoder.name}, then checking the file against it.")
    with replacing(path) as scratch:
        scratch.write_bytes(file.content(json.dumps(metadata)))
        agreement = measure_agreement(exportable, file.open(scratch))
        if not agreement.is_close:
            raise PcsslError(
                f"The exported file does not give the model's output (cosine {agreement.cosine:.4f}"
                f", relative error {agreement.error:.2g}), so {path} was not written. Run `pcssl "
                "doctor`, or try another format."
            )
    return ExportResult(path, suffix, metadata, agreement)


def _without_head(model: "Model") -> "Model":
    about = model.description.model_copy(update={"task": "pretrain", "probe": None})
    return replace(model, description=about, network=None)
