"""The networks that a pre-training run starts from."""

import logging
from collections.abc import Mapping

from torch import Tensor, nn

from pcssl import encoders, methods
from pcssl.encoders.base import Encoder
from pcssl.errors import PcsslError
from pcssl.methods.base import Method
from pcssl.model.description import Component
from pcssl.model.placement import seeded_weights
from pcssl.model.pretrained import Model
from pcssl.recipes.settings import PretrainSettings

logger = logging.getLogger(__name__)


def create_networks(settings: PretrainSettings) -> tuple[Encoder, Method]:
    """A new encoder and method, with weights drawn from the run's seed."""
    with seeded_weights(settings.seed):
        encoder = encoders.create(settings.encoder.name, **settings.encoder.options)
        method = methods.create(
            settings.method.name, encoder.out_features, settings.seed, **settings.method.options
        )
    return encoder, method


def go_on_from(start: Model, encoder: nn.Module, method: Method, wanted: PretrainSettings) -> None:
    """Copy the weights of `start`: all of the encoder's, and the heads' if they all fit."""
    weights = start.encoder.state_dict()
    if not _fits(encoder, weights):
        raise PcsslError(
            f"The model {wanted.init} is a {_summary(start.description.encoder)}, but the "
            f"settings ask for a {_summary(wanted.encoder)}. "
            "Leave the encoder and its widths out of the settings to keep the model's."
        )
    encoder.load_state_dict(weights)
    if start.description.method.name == wanted.method.name and _fits(method, start.method_state):
        method.load_state_dict(start.method_state)
        logger.info("Going on from the encoder and the heads of %s.", wanted.init)
    else:
        logger.info("Going on from the encoder of %s, with new heads.", wanted.init)


def _fits(module: nn.Module, weights: Mapping[str, Tensor]) -> bool:
    shapes = {key: tensor.shape for key, tensor in module.state_dict().items()}
    return shapes == {key: tensor.shape for key, tensor in weights.items()}


def _summary(encoder: Component) -> str:
    return f"{encoder.name} of widths {encoder.options['widths']}"
