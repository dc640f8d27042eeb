"""Self-supervised methods by name. Importing this package does not import torch."""

from typing import TYPE_CHECKING, Any

from pcssl.registry import Registry

if TYPE_CHECKING:
    from pcssl.methods.base import Method

METHODS = Registry(
    "method",
    {
        "pointsmile": "pcssl.methods.pointsmile:PointSmile",
        "pointmoment": "pcssl.methods.pointmoment:PointMoment",
        "combined": "pcssl.methods.combined:Combined",
        "simclr": "pcssl.methods.simclr:SimCLR",
        "barlowtwins": "pcssl.methods.barlowtwins:BarlowTwins",
        "byol": "pcssl.methods.byol:BYOL",
    },
)


def is_file_name(name: object) -> bool:
    """Whether a method's name is that of a user's file."""
    return str(name).lower().endswith(".py")


def create(name: str, in_features: int, seed: int = 0, **options: Any) -> "Method":
    """Build a method's heads for an encoder with `in_features` outputs.

    `seed` keys the method's own random draws. `options` are those of `pcssl.methods.options`.
    """
    from pcssl.methods.options import OPTIONS

    method_type = METHODS.load(name)
    method: Method = method_type(in_features, OPTIONS[name](**options), seed)
    return method
