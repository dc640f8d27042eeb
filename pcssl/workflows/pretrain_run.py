"""A pre-training run whose settings, data and folder have been checked."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from pcssl.augment.views import ViewMaker
from pcssl.data import DEMO, Clouds, DataSet
from pcssl.data.clouds import Skipped
from pcssl.encoders.base import Encoder
from pcssl.errors import PcsslError
from pcssl.model.description import PROTOCOL_POINTS, Description, Origin
from pcssl.model.file import load
from pcssl.model.pretrained import Model
from pcssl.ops import backend_name
from pcssl.recipes.recipe import recipe_text
from pcssl.recipes.settings import PATH_SETTINGS, PretrainSettings
from pcssl.training.callback import Record
from pcssl.training.devices import device_for
from pcssl.training.feed import feed_for
from pcssl.training.periodic_probe import periodic_probe
from pcssl.training.plan import Plan
from pcssl.training.task import Pretraining
from pcssl.workflows.checks import check_encoder_input
from pcssl.workflows.identity import Identity
from pcssl.workflows.logged_training import Training, load_finished, save_finished, train_and_log
from pcssl.workflows.networks import (
    create_average,
    create_networks,
    finish_encoder,
    go_on_from,
    restart_norms_if_short,
)
from pcssl.workflows.provenance import versions
from pcssl.workflows.run_folder import RunFolder
from pcssl.workflows.session import Session

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PretrainResult:
    """A finished run.

    Attributes:
        folder: the run folder, which `pcssl.load` takes.
        model_file: its model.safetensors.
        model: the trained model, ready to embed.
        settings: every resolved setting.
        metrics: the last row of metrics.jsonl.
        skipped: the training files that were left out, as in skipped.json.
    """

    folder: Path
    model_file: Path
    model: Model
    settings: PretrainSettings
    metrics: Record
    skipped: tuple[Skipped, ...]

    def to_json(self) -> dict[str, Any]:
        description = self.model.description
        return {
            "run": str(self.folder),
            "model": str(self.model_file),
            "method": self.settings.method.name,
            "encoder": description.encoder.name,
            **description.origin.model_dump(include={"data", "clouds", "device", "backend"}),
            "skipped": [each._asdict() for each in self.skipped],
            **self.metrics,
        }


def run_pretraining(
    settings: PretrainSettings, data: DataSet, clouds: Clouds, folder: RunFolder, session: Session
) -> PretrainResult:
    """Train on `clouds`, the training split of `data`, and fill `folder`."""
    device = device_for(settings.device, settings.batch_size, session.team)
    encoder, method = create_networks(settings)
    check_encoder_input(encoder, clouds, settings.points)
    start = load(settings.init) if settings.init else None
    plan = _plan(settings, len(clouds), encoder)
    description = _describe(settings, data, clouds, plan, device, start)
    if start is not None:
        go_on_from(start, str(settings.init), description, encoder, method)
    restart_norms_if_short(encoder, plan.total_steps)

    views = settings.views
    view_maker = ViewMaker(
        views.easy, views.hard_policy, settings.points, settings.seed, device, clouds.features
    )
    feed = feed_for(clouds.inputs, settings.batch_size, device)
    average = create_average(settings, encoder)
    task = Pretraining(encoder, method, feed, view_maker, settings.curriculum, average)

    def current_model() -> Model:
        task.zero_grad()
        model = Model(encoder.eval(), description, method.state_dict())
        return replace(model, seen=start.seen) if start else model

    identity = Identity.of(settings, {"training": clouds})
    with session.holding(folder, identity, recipe_text(settings), clouds.skipped) as finished:
        if finished:
            model, metrics = load_finished(folder, session.team, device)
        else:
            _announce(settings, data, description.origin, clouds, folder)
            probe_points = min(settings.points, description.preprocessing.points)
            probe = periodic_probe(encoder, clouds, probe_points, settings.probe, plan)
            probes = [probe] if probe else []
            training = Training(task, plan, settings.points, probes, encoder, current_model)
            metrics = train_and_log(training, folder, session)
            as_embedded = clouds.first_points(description.preprocessing.points)
            finish_encoder(encoder, average, settings, as_embedded)
            model = current_model()
            save_finished(model, folder, session.team)
    return PretrainResult(folder.path, folder.model, model, settings, metrics, clouds.skipped)


def _plan(settings: PretrainSettings, clouds: int, encoder: Encoder) -> Plan:
    if len(settings.stages) == 1:
        return Plan(settings, clouds)
    epochs, points = settings.stages[0]
    if points < encoder.min_points:
        raise PcsslError(
            f"coarse.points = {points} is fewer than the encoder's k = {encoder.min_points} "
            f"neighbours. Pass --set coarse.points={encoder.min_points} or more."
        )
    return Plan(settings, clouds, epochs, points / settings.points)


def _describe(
    settings: PretrainSettings,
    data: DataSet,
    clouds: Clouds,
    plan: Plan,
    device: torch.device,
    start: Model | None,
) -> Description:
    recorded_elsewhere = {"method", "encoder", "seed", "device", *PATH_SETTINGS}
    origin = Origin(
        data=data.name,
        clouds=len(clouds),
        seed=settings.seed,
        steps=plan.total_steps,
        device=str(device),
        backend=backend_name(device),
        versions=versions(),
        settings=settings.model_dump(mode="json", exclude=recorded_elsewhere),
        initialized_from=start.description.origin if start else None,
    )
    points = min(clouds.points, max(PROTOCOL_POINTS, settings.points))
    return Description(
        encoder=settings.encoder,
        method=settings.method,
        preprocessing=data.preprocessing.model_copy(update={"points": points}),
        class_names=data.class_names,
        origin=origin,
    )


def _announce(
    settings: PretrainSettings, data: DataSet, origin: Origin, clouds: Clouds, folder: RunFolder
) -> None:
    if settings.data == DEMO:
        logger.info("Training on generated demo data. To train on your own, pass --data FOLDER.")
    if not data.up_is_known:
        logger.info(
            f"Taking {data.chosen.up} as the up axis. Check it with `pcssl data preview`, and set "
            "it with --up."
        )
    if settings.points > clouds.points:
        logger.info(
            f"The clouds have {clouds.points} points, so views of {settings.points} repeat some; "
            f"--points {clouds.points} is faster."
        )
    coarse = "".join(
        f" (of {each.points:,} for {each.epochs} epochs)" for each in settings.stages[:-1]
    )
    logger.info(
        f"{settings.method.name} with {settings.encoder.name} on {origin.data}: "
        f"{origin.clouds:,} clouds, views of {settings.points:,} points{coarse}, batch "
        f"{settings.batch_size}, {settings.precision} on {origin.device} ({origin.backend}). "
        f"Writing to {folder.path}."
    )
