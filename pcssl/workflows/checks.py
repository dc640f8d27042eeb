"""Whether data and encoder fit each other."""

from pcssl.encoders.base import Encoder
from pcssl.errors import PcsslError


def check_encoder_input(encoder: Encoder, stored_points: int, points: int) -> None:
    """Refuse xyz clouds, of which `points` are used, that `encoder` cannot take."""
    channels, least = encoder.in_channels, encoder.min_points
    if channels != 3:
        raise PcsslError(
            f"The encoder takes {channels} channels, but the clouds have 3 (x, y, z). "
            "Use an encoder with encoder.in_channels=3."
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
