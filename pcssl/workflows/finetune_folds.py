"""A fine-tuning run for each fold, within one run's folder, with their scores pooled."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

from pcssl.recipes.recipe import recipe_text
from pcssl.workflows.finetune_job import Job
from pcssl.workflows.finetune_result import FinetuneResult
from pcssl.workflows.finetune_run import run_finetuning
from pcssl.workflows.identity import Identity
from pcssl.workflows.run_folder import RunFolder
from pcssl.workflows.session import Session
from pcssl.workflows.task_result import pool


def run_folds(
    folds: Sequence[Callable[[], Job]], folder: RunFolder, session: Session
) -> FinetuneResult:
    runs: list[FinetuneResult] = []
    with ExitStack() as held:

        def hold_whole() -> None:
            if not runs:
                identity = Identity.of(settings, {})
                held.enter_context(session.holding(folder, identity, recipe_text(settings)))

        for prepare, fold in zip(folds, folder.folds, strict=True):
            job = prepare()
            settings = job.settings.model_copy(update={"variant": None, "six_fold": True})
            runs.append(run_finetuning(job, fold, session, hold_whole))
        pooled = pool([run.result for run in runs if run.result])
        session.team.leaders(partial(folder.write_scores, pooled.to_json()))
    return FinetuneResult(folder.path, settings, pooled, folds=tuple(runs))
