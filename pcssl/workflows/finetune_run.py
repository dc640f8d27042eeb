"""A fine-tuning run whose settings, data and folder have been checked."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import nn

from pcssl.augment.views import ViewMaker
from pcssl.data import DEMO, Clouds
from pcssl.data.catalog import VALIDATION
from pcssl.encoders.tasks import Segmenter
from pcssl.errors import PcsslError
from pcssl.evaluation.baseline import calibrate_on_sample
from pcssl.evaluation.scoring import HEADLINE, score_network
from pcssl.model.description import PROTOCOL_POINTS
from pcssl.model.file import load
from pcssl.model.inference import device_of
from pcssl.model.network import create_network
from pcssl.model.pretrained import Model
from pcssl.model.transfer import Transfer, fill_from
from pcssl.ops import backend_name
from pcssl.recipes.finetuning import FinetuneSettings
from pcssl.recipes.recipe import recipe_text
from pcssl.training.callback import Record
from pcssl.training.devices import device_for
from pcssl.training.plan import Plan
from pcssl.training.shared_inference import shared_inference
from pcssl.training.supervised import Finetuning
from pcssl.training.validation import Validation
from pcssl.workflows.checks import check_encoder_input
from pcssl.workflows.finetune_job import Job
from pcssl.workflows.finetune_result import FinetuneResult
from pcssl.workflows.identity import Identity
from pcssl.workflows.logged_training import Training, load_finished, save_finished, train_and_log
from pcssl.workflows.run_folder import RunFolder
from pcssl.workflows.seen import cloud_keys, unseen
from pcssl.workflows.session import Session
from pcssl.workflows.task_result import score_model
from pcssl.workflows.task_splits import Parts

logger = logging.getLogger(__name__)

# The origin has these under other names, or must not have them, as they are a user's paths.
_NOT_IN_ORIGIN = {"task", "encoder", "data", "labels", "init", "seed", "device", "hold_out"}


def run_finetuning(
    job: Job, folder: RunFolder, session: Session, before: Callable[[], object] = lambda: None
) -> FinetuneResult:
    """Train, save and score. `before` is called once all is checked and nothing is written."""
    settings, plan = job.settings, Plan(job.settings, len(job.parts.train))
    device = device_for(settings.device, settings.batch_size, session.team)
    model, transfer = _starting_model(job, plan, device)
    parts = _honest_parts(job, model)
    named = {"training": parts.train, "validation": parts.validation, "scored": parts.scored}
    identity = Identity.of(settings, named, model.description.class_names)

    before()
    with session.holding(folder, identity, recipe_text(settings), parts.train.skipped) as finished:
        if finished:
            model, metrics = load_finished(folder, session.team, device)
        else:
            _announce(job, parts, model, transfer, folder)
            model, metrics = _train(job._replace(parts=parts), model, plan, folder, session)
            save_finished(model, folder, session.team)
        result = None
        if parts.scored is not None:
            with shared_inference(_measured(model), session.team):
                result = score_model(model, parts.scored, job.source, parts.split)
            session.team.leaders(partial(folder.write_scores, result.to_json()))
    epoch = model.description.origin.steps // plan.steps_per_epoch
    return FinetuneResult(folder.path, settings, result, model, metrics, epoch, transfer)


def _train(
    job: Job, model: Model, plan: Plan, folder: RunFolder, session: Session
) -> tuple[Model, Record]:
    """Returns the model with the weights that are kept."""
    settings, parts, network, about = job.settings, job.parts, model.network, model.description
    assert network is not None
    views, device, features = settings.views, device_of(network), parts.train.features
    view_maker = ViewMaker(views, views, settings.points, settings.seed, device, features, count=1)
    task = Finetuning(network, _drawn_from(job), view_maker, settings)
    validation = _validation(model, parts.validation, settings)
    measures = [validation] if validation else []
    training = Training(task, plan, settings.points, measures, _measured(model), lambda: model)
    metrics = train_and_log(training, folder, session)

    if validation and parts.validation and settings.keep == "best":
        network.load_state_dict(validation.best_state)
        steps = validation.best_epoch * plan.steps_per_epoch
        origin = about.origin.model_copy(update={"steps": steps})
        # The validation labels have now had a say in the weights.
        seen = np.union1d(model.seen, cloud_keys(parts.validation, job.source.data))
        model = replace(model, description=about.model_copy(update={"origin": origin}), seen=seen)
    network.requires_grad_().eval().zero_grad()
    return model, metrics


def _measured(model: Model) -> nn.Module:
    """What scoring calls batch by batch. A classifier's small head then takes all at once."""
    return model.network if isinstance(model.network, Segmenter) else model.encoder


def _starting_model(job: Job, plan: Plan, device: torch.device) -> tuple[Model, Transfer | None]:
    settings, parts = job.settings, job.parts
    facts = {
        "clouds": len(parts.train),
        "steps": plan.total_steps,
        "device": str(device),
        "backend": backend_name(device),
        "settings": settings.model_dump(mode="json", exclude=_NOT_IN_ORIGIN),
    }
    origin = job.description.origin.model_copy(update=facts)
    about = job.description.model_copy(update={"origin": origin})
    encoder, network = create_network(about, settings.dropout)
    assert network is not None
    for clouds in filter(None, parts[:3]):
        check_encoder_input(encoder, clouds, settings.points)
    seen, transfer = np.unique(cloud_keys(parts.train, job.source.data)), None
    if settings.init:
        start = load(settings.init)
        transfer = fill_from(start, settings.init, about, encoder, network)
        seen = np.union1d(seen, start.seen)
        new = [name for name in transfer.new if name.startswith("encoder.")]
        if settings.freeze and new:
            raise PcsslError(
                f"--freeze would leave {len(new)} layers of {about.encoder.name} random, as "
                f"{settings.init} is a {start.description.encoder.name}. Leave it out, or "
                f"pre-train with --encoder {about.encoder.name}."
            )
    network.to(device)
    if settings.freeze and not settings.init:
        calibrate_on_sample(
            encoder, parts.train.first_points(settings.points).inputs, settings.seed
        )
    return Model(encoder, about, network=network, seen=seen), transfer


def _honest_parts(job: Job, model: Model) -> Parts:
    """Without copies of training clouds, nor what the starting model had the labels of."""
    parts, data = job.parts, job.source.data
    validation = parts.validation and unseen(parts.validation, data, VALIDATION, model.seen)
    if parts.scored is parts.validation:
        return parts._replace(validation=validation, scored=validation)
    scored = parts.scored and unseen(parts.scored, data, parts.split, model.seen)
    return parts._replace(validation=validation, scored=scored)


def _drawn_from(job: Job) -> Clouds:
    """A benchmark's classifiers see the first points of a cloud only, which are evenly spread."""
    if job.settings.task == "classify" and job.source.data.benchmark:
        return job.parts.train.first_points(max(job.settings.points, PROTOCOL_POINTS))
    return job.parts.train


def _validation(model: Model, part: Clouds | None, settings: FinetuneSettings) -> Validation | None:
    network, name = model.network, HEADLINE[settings.task]
    every = settings.validate_every or (settings.keep == "best")
    if network is None or part is None or not every:
        return None

    def measure() -> float:
        return score_network(network, model.description, part).estimates[name].value

    kept = network if settings.keep == "best" else None
    return Validation(kept, name, measure, every, settings.epochs)


def _announce(
    job: Job, parts: Parts, model: Model, transfer: Transfer | None, folder: RunFolder
) -> None:
    settings, about = job.settings, model.description
    if settings.data == DEMO:
        logger.info("Training on generated demo data. To train on your own, pass --data FOLDER.")
    if about.blocks and not job.source.data.source.sampled:
        logger.info(
            f"Cut the scans into blocks of {about.blocks.side:g} units, with "
            f"{about.preprocessing.up} up. --block-size and --up change that."
        )
    logger.info(f"From {settings.init}, {transfer}" if transfer else "Starting from new weights.")
    scored = f", {len(parts.scored):,} to score ({parts.split})" if parts.scored else ""
    logger.info(
        f"{settings.task} with {'frozen ' * settings.freeze}{about.encoder.name} on "
        f"{about.origin.data}: {len(about.class_names)} classes, {len(parts.train):,} clouds to "
        f"train on{scored}, {settings.points:,} points of {', '.join(about.inputs)}, batch "
        f"{settings.batch_size}, {settings.precision} on {about.origin.device} "
        f"({about.origin.backend}). Writing to {folder.path}."
    )
