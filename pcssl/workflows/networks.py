"""The networks that a pre-training run starts from, and ends with."""

import logging
from collections.abc import Mapping

from torch import Tensor, nn

from pcssl import encoders, methods
from pcssl.data import Clouds
from pcssl.encoders.base import Encoder
from pcssl.encoders.layers import Norm
from pcssl.evaluation.baseline import calibrate_on_sample
from pcssl.methods.base import Method
from pcssl.methods.from_file import load_method_file
from pcssl.model.description import Description
from pcssl.model.placement import seeded_weights
from pcssl.model.pretrained import Model
from pcssl.model.transfer import fill_from
from pcssl.recipes.settings import PretrainSettings
from pcssl.training.averaging import WeightAverage

logger = logging.getLogger(__name__)

_STEPS_TO_FORGET = 200


def create_networks(settings: PretrainSettings) -> tuple[Encoder, Method]:
    """A new encoder and method, with weights drawn from the run's seed."""
    with seeded_weights(settings.seed):
        encoder = encoders.create(settings.encoder.name, **settings.encoder.options)
        width, options = encoder.out_features, settings.method.options
        if settings.method_file:
            method = load_method_file(settings.method_file).create(width, settings.seed, options)
        else:
            method = methods.create(settings.method.name, width, settings.seed, **options)
        method.begin(encoder)
    return encoder, method


def go_on_from(
    start: Model, source: str, wanted: Description, encoder: Encoder, method: Method
) -> None:
    """Copy what fits of the encoder of `start`, and its heads if the whole of both does."""
    transfer = fill_from(start, source, wanted, encoder)
    before = start.description.method
    same_method = before and wanted.method and before.name == wanted.method.name
    keeps_heads = same_method and not transfer.new and _fits(method, start.method_state)
    if keeps_heads:
        method.load_state_dict(start.method_state)
    else:
        with seeded_weights(wanted.origin.seed):
            method.begin(encoder)
    heads = "its heads" if keeps_heads else "new heads"
    logger.info(f"Going on from {source}, with {heads}: {transfer}")


def restart_norms_if_short(encoder: Encoder, steps: int) -> None:
    """Only a longer run forgets BatchNorm's first variance of 1, which shrinks every feature."""
    if steps < _STEPS_TO_FORGET:
        for norm in (layer for layer in encoder.modules() if isinstance(layer, Norm)):
            norm.restart_running_stats()


def create_average(settings: PretrainSettings, encoder: Encoder) -> WeightAverage | None:
    return WeightAverage(encoder, settings.average_last) if settings.average_last else None


def finish_encoder(
    encoder: Encoder, average: WeightAverage | None, settings: PretrainSettings, clouds: Clouds
) -> None:
    """Take the averaged weights, and measure BatchNorm on `clouds` as the model will get them."""
    if average is not None:
        average.write_to(encoder)
    if average is not None or settings.calibrate:
        calibrate_on_sample(encoder, clouds.inputs, settings.seed)


def _fits(module: nn.Module, weights: Mapping[str, Tensor]) -> bool:
    shapes = {key: tensor.shape for key, tensor in module.state_dict().items()}
    return shapes == {key: tensor.shape for key, tensor in weights.items()}
