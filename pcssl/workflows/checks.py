"""Whether data and encoder fit each other."""

from pcssl.data import Clouds
from pcssl.encoders.base import Encoder
from pcssl.errors import PcsslError


def check_features(trained: tuple[str, ...], found: tuple[str, ...]) -> None:
    """Refuse other features than those that a model was trained with."""
    if trained != found:
        raise PcsslError(
            f"The model takes {', '.join(('xyz', *trained))}, but --features gives "
            f"{', '.join(('xyz', *found))}. Leave out --features to follow the model."
        )


def check_encoder_input(encoder: Encoder, clouds: Clouds, points: int) -> None:
    """Refuse clouds, of which `points` are used, that `encoder` cannot take."""
    channels, least, stored_points = clouds.inputs.shape[2], encoder.min_points, clouds.points
    if encoder.in_channels != channels:
        raise PcsslError(
            f"The encoder takes {encoder.in_channels} channels, but the clouds have {channels} "
            f"({', '.join(('xyz', *clouds.features))}). Leave out encoder.in_channels, and choose "
            "the input with --features."
        )
    if stored_points < least:
        raise PcsslError(
            f"The clouds have {stored_points} points, fewer than the encoder's k = {least} "
            f"neighbours. Use denser clouds, or an encoder with encoder.k={stored_points} or less."
        )
    if points < least:
        raise PcsslError(
            f"--points {points} is fewer than the encoder's k = {least} neighbours. "
            f"Pass --points {least} or more, or use an encoder with a lower encoder.k."
        )
