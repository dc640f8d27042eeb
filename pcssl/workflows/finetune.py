"""Fine-tuning: from a user's settings to a run folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pcssl.recipes.finetuning import resolve_finetuning
from pcssl.recipes.tables import merge, nest
from pcssl.workflows.finetune_job import AREAS, prepare_folds, prepare_job
from pcssl.workflows.session import Conduct, Session, open_session

if TYPE_CHECKING:
    from pcssl.workflows.finetune_result import FinetuneResult


def finetune(
    task: str,
    *,
    data: str | Path | None = None,
    init: str | Path | None = None,
    encoder: str | None = None,
    out: str | Path | None = None,
    recipe: str | Path | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    points: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    precision: str | None = None,
    freeze: bool | None = None,
    split: str | None = None,
    hold_out: str | Sequence[str] | None = None,
    keep: str | None = None,
    six_fold: bool | None = None,
    labels: str | Path | None = None,
    up: str | None = None,
    scale: str | None = None,
    features: str | Sequence[str] | None = None,
    sampling: str | None = None,
    variant: str | None = None,
    point_labels: str | None = None,
    class_names: str | Sequence[str] | None = None,
    ignore: Sequence[int] | None = None,
    block_size: float | None = None,
    settings: Mapping[str, Any] | None = None,
    force: bool = False,
    resume: bool = False,
    save_every: float | None = None,
    tensorboard: bool = False,
    progress: bool = True,
) -> "FinetuneResult":
    """Train a network with labels and score it, as `pcssl finetune` does.

    An argument left at None takes its value from `settings`, the recipe or the defaults, in that
    order. Those not described here are as in `pcssl.pretrain`.

    Args:
        task: classify, partseg or semseg.
        init: a run folder or model file to start from. Without one, the weights are new.
        encoder: by default that of `init`, or dgcnn. Segmentation takes its family's trunk.
        freeze: train the head alone.
        split: what is scored at the end: test (the default), validation or none.
        hold_out: rooms, groups or files to score on, in place of a test split.
        keep: the last epoch (the default), or the best on a validation part.
        six_fold: train a model without each area of S3DIS, and pool their scores.
        point_labels: the field of each file that holds its points' classes; "label" by default.
        class_names: the names of the point labels 0, 1 and so on.
        ignore: point labels that mean "no label", as negative ones always do.
        block_size: the side of the blocks that scans are cut into, in their units; 1 by default.

    Raises:
        PcsslError: for bad input, before anything is written; or for a fault in training.
        KeyboardInterrupt: after Ctrl-C, SIGTERM, SIGUSR1 or SIGHUP, once the state is saved.
    """
    not_settings = ("task", "recipe", "settings", "not_settings", *Conduct._fields)
    given = {k: v for k, v in dict(locals()).items() if v is not None and k not in not_settings}
    overrides = merge(nest(settings or {}), nest(given))
    with open_session(Conduct(out, force, resume, save_every, tensorboard, progress)) as session:
        return _finetune(task, session.recipe(recipe, overrides), overrides, session)


def _finetune(
    task: str, recipe: str | Path | None, overrides: Mapping[str, Any], session: Session
) -> "FinetuneResult":
    resolved = resolve_finetuning(task, recipe, overrides)
    label = f"{task}-{resolved.encoder.name}"
    folder = session.choose_folder(label, resolved.init, AREAS if resolved.six_fold else ())
    if resolved.six_fold:
        folds = prepare_folds(resolved, recipe, overrides, session.progress)
    else:
        job = prepare_job(task, recipe, overrides, session.progress)

    # Imported late, so that the mistakes above are reported without the wait for torch.
    from pcssl.workflows.finetune_folds import run_folds
    from pcssl.workflows.finetune_run import run_finetuning

    if resolved.six_fold:
        return run_folds(folds, folder, session)
    return run_finetuning(job, folder, session)
