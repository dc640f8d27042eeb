"""What `pcssl.finetune` returns."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pcssl.model.pretrained import Model
from pcssl.model.transfer import Transfer
from pcssl.recipes.finetuning import FinetuneSettings
from pcssl.training.callback import Record
from pcssl.workflows.run_folder import RunFolder
from pcssl.workflows.task_result import TaskResult


@dataclass(frozen=True)
class FinetuneResult:
    """A finished run.

    Attributes:
        folder: the run folder, which `pcssl.load` takes.
        settings: every resolved setting.
        result: the scores; None with split = "none".
        model: the trained model; None for six folds, which are in `folds`.
        metrics: the last row of metrics.jsonl.
        epoch: the one whose weights were kept.
        transfer: which layers `init` filled.
    """

    folder: Path
    settings: FinetuneSettings
    result: TaskResult | None
    model: Model | None = None
    metrics: Record = field(default_factory=dict)
    epoch: int | None = None
    transfer: Transfer | None = None
    folds: tuple["FinetuneResult", ...] = ()

    def to_json(self) -> dict[str, Any]:
        fields = {"run": str(self.folder), "task": self.settings.task}
        scores = self.result.to_json() if self.result else {}
        if self.model is None:
            return fields | scores
        return scores | {
            **fields,
            "model": str(RunFolder(self.folder).model),
            "encoder": self.settings.encoder.name,
            **self.model.description.origin.model_dump(include={"data", "clouds", "device"}),
            "kept_epoch": self.epoch,
            "init": self.transfer and asdict(self.transfer),
            "training": self.metrics,
        }
