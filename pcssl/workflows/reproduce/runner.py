"""Doing a job: its trainings, in run folders that jobs and processes share, then its score."""

from collections.abc import Collection
from pathlib import Path
from time import perf_counter
from typing import Any

from filelock import BaseFileLock, FileLock

from pcssl.evaluation.metrics import Scores
from pcssl.files import replacing
from pcssl.model.placement import choose_device
from pcssl.recipes.recipe import recipe_text
from pcssl.schema import Table
from pcssl.training.metrics_log import read_records
from pcssl.training.options import ProbeOptions
from pcssl.workflows.finetune import finetune
from pcssl.workflows.finetune_result import FinetuneResult
from pcssl.workflows.pretrain import pretrain
from pcssl.workflows.pretrain_run import PretrainResult
from pcssl.workflows.provenance import versions
from pcssl.workflows.reproduce.job import Work
from pcssl.workflows.reproduce.measures import Measures, probe_curve
from pcssl.workflows.reproduce.results import Result, Results, hardware
from pcssl.workflows.reproduce.sources import Sources
from pcssl.workflows.run_folder import RunFolder

_CURVE_CLOUDS, _CURVE_POINTS = 3000, 20


class Runner:
    """Attributes:
    probed: the names of the pre-trainings whose curve is wanted. No other has a periodic probe.
    waits: whether to wait for what another process is doing, in place of raising Timeout.
    """

    def __init__(
        self, runs: Path, results: Results, sources: Sources, device: str, probed: Collection[str]
    ) -> None:
        self.runs, self.results, self.probed, self.waits = runs, results, probed, False
        self.device = choose_device(device)
        self._measures = Measures(sources, self.device)

    def finish(self, work: Work) -> None:
        """Write the job's result, unless another process has."""
        with self._lock(f"{work.name}.result"):
            self.results.refresh()
            if not self.results.find(work):
                self.results.add(self._result(work))

    def pretraining_folder(self, work: Work) -> Path:
        """The probe changes no weight, so a run that has it serves every job."""
        name = work.pretraining_name
        probed = self.runs / f"{name}-probed"
        return probed if name in self.probed or probed.exists() else self.runs / name

    def pretrained(self, work: Work) -> PretrainResult:
        with self._lock(work.pretraining_name):
            out, settings = self.pretraining_folder(work), work.pretraining(str(self.device))
            probe = ProbeOptions(
                enabled=out.name != work.pretraining_name,
                clouds=_CURVE_CLOUDS,
                every=max(1, settings.epochs // _CURVE_POINTS),
            )
            recipe = self._recipe(out, settings.model_copy(update={"probe": probe}))
            return pretrain(recipe=recipe, out=out, resume=True)

    def finetuned(self, work: Work, start: PretrainResult | None) -> FinetuneResult:
        with self._lock(work.name):
            out, settings = self.runs / work.name, work.finetuning(str(self.device))
            recipe, init = self._recipe(out, settings), start.folder if start else None
            return finetune(settings.task, recipe=recipe, init=init, out=out, resume=True)

    def _result(self, work: Work) -> Result:
        job, start = work.job, self.pretrained(work) if work.job.pretrain else None
        seconds = {"pretrain": start.metrics["seconds"]} if start else {}
        encoder, began = start.model.encoder if start else None, perf_counter()
        scores, drawing = Scores({}), dict[str, Any]()
        if job.finetune:
            tuned = self.finetuned(work, start)
            seconds["finetune"] = sum(run.metrics["seconds"] for run in tuned.folds or [tuned])
            assert tuned.result is not None
            scores = tuned.result.scores
        elif start and job.measure == "curve":
            drawing = probe_curve(read_records(RunFolder(start.folder).metrics))
        elif job.measure == "tsne":
            drawing = self._measures.tsne_map(work, encoder)
        else:
            scores = self._measures.scores(work, encoder)
        if not job.finetune:
            seconds["measure"] = perf_counter() - began
        estimates = scores.estimates.items()
        return Result(
            scores={name: round(each.value, 4) for name, each in estimates},
            errors={name: each.error and round(each.error, 4) for name, each in estimates},
            seconds={stage: round(spent, 1) for stage, spent in seconds.items()},
            hardware=hardware(self.device),
            versions=versions(),
            copies=work.copies,
            job=job,
            drawing=drawing,
        )

    def _recipe(self, out: Path, settings: Table) -> Path:
        """As a file, since settings given by key would be laid over the tuned defaults."""
        path = self.runs / ".queue" / f"{out.name}.toml"
        with replacing(path) as scratch:
            scratch.write_text(recipe_text(settings), encoding="utf-8")
        return path

    def _lock(self, name: str) -> BaseFileLock:
        (self.runs / ".queue").mkdir(parents=True, exist_ok=True)
        return FileLock(self.runs / ".queue" / f"{name}.lock", timeout=-1 if self.waits else 0)
