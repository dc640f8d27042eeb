"""Pre-training: from a user's settings to a run folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pcssl.errors import PcsslError
from pcssl.recipes.resolve import resolve
from pcssl.recipes.tables import merge, nest
from pcssl.workflows.session import Conduct, Session, open_session
from pcssl.workflows.training_data import open_for_training

if TYPE_CHECKING:
    from pcssl.workflows.pretrain_run import PretrainResult


def pretrain(
    method: str | None = None,
    *,
    encoder: str | None = None,
    data: str | Path | None = None,
    out: str | Path | None = None,
    recipe: str | Path | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    points: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    precision: str | None = None,
    init: str | Path | None = None,
    labels: str | Path | None = None,
    up: str | None = None,
    scale: str | None = None,
    features: str | Sequence[str] | None = None,
    sampling: str | None = None,
    variant: str | None = None,
    settings: Mapping[str, Any] | None = None,
    force: bool = False,
    resume: bool = False,
    save_every: float | None = None,
    tensorboard: bool = False,
    progress: bool = True,
) -> "PretrainResult":
    """Pre-train an encoder without labels, as `pcssl pretrain` does.

    An argument left at None takes its value from `settings`, the recipe or the defaults, in that
    order.

    Args:
        method: a name of docs/methods.md, such as pointsmile, or the path of a Python file.
        encoder: dgcnn (the default), pointnet or pointnet-tnet.
        data: a folder of shapes, a benchmark, a packed file, or "demo" (the default). Only its
            training split is read.
        out: the run folder; by default a new one under ./runs.
        recipe: a published recipe's name, or a TOML file such as a run's config.toml.
        epochs: passes over the training split.
        batch_size: clouds in each step.
        points: points in each view.
        seed: fixes the first weights, the order of the clouds and the views.
        device: auto (the default), cpu, cuda or cuda:N.
        precision: float32 (the default) or bfloat16.
        init: a run folder or model file to go on from.
        labels: a table of labels, splits and groups. Labels serve only the probe.
        up: the files' up axis, x, y or z; or none, to train with any rotation.
        scale: unit fits each cloud into the unit sphere, and keep keeps their relative sizes.
        features: the input beside xyz, among normals, color and intensity.
        sampling: random, or farthest for evenly spread points.
        variant: which form of a benchmark, such as modelnet10.
        settings: any other settings, by dotted key: {"optimizer.lr": 0.01}.
        force: replace the run that `out` holds.
        resume: go on with the run in `out`: start it if there is none, and return its result if it
            is finished. With no other argument that bears on the result, it has its own settings.
        save_every: minutes between saves within an epoch; 5 by default.
        tensorboard: also log to the run's tensorboard folder.
        progress: show progress on stderr.

    Raises:
        PcsslError: for bad input, before anything is written; or for a fault in training.
        KeyboardInterrupt: after Ctrl-C, SIGTERM, SIGUSR1 or SIGHUP, once the state is saved.
    """
    arguments = {
        "method": method,
        "encoder": encoder,
        "data": data,
        "epochs": epochs,
        "batch_size": batch_size,
        "points": points,
        "seed": seed,
        "device": device,
        "precision": precision,
        "init": init,
        "labels": labels,
        "up": up,
        "scale": scale,
        "features": features,
        "sampling": sampling,
        "variant": variant,
    }
    given = {key: value for key, value in arguments.items() if value is not None}
    overrides = merge(nest(settings or {}), nest(given))
    with open_session(Conduct(out, force, resume, save_every, tensorboard, progress)) as session:
        return _pretrain(session.recipe(recipe, overrides), overrides, session)


def _pretrain(
    recipe: str | Path | None, overrides: Mapping[str, Any], session: Session
) -> "PretrainResult":
    resolved = resolve(recipe, overrides)
    label = f"{resolved.method.name}-{resolved.encoder.name}"
    folder = session.choose_folder(label, resolved.init)

    resolved, data_set = open_for_training(recipe, overrides, session.progress)
    clouds = data_set.read("train")
    if recipe is None and "batch_size" not in overrides and 2 <= len(clouds) < resolved.batch_size:
        resolved = resolved.model_copy(update={"batch_size": len(clouds)})
    if len(clouds) < resolved.batch_size:
        raise PcsslError(
            f"The training split has {len(clouds)} clouds, fewer than one batch of "
            f"{resolved.batch_size}. Lower --batch-size (2 is the least), or add clouds."
        )

    # Imported late, so that the mistakes above are reported without the wait for torch.
    from pcssl.workflows.pretrain_run import run_pretraining

    return run_pretraining(resolved, data_set, clouds, folder, session)
