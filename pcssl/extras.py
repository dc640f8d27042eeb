"""Libraries that only some users need."""

from importlib import import_module
from typing import Any

from pcssl.errors import PcsslError


def require_extra(module: str, extra: str, purpose: str) -> Any:
    """Import `module`, or say which of pcssl's extras brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise PcsslError(
            f"{purpose} needs {module}. Install it with `pip install '.[{extra}]'` in pcssl's "
            "source folder."
        ) from error
