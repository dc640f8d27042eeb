"""Self-supervised learning on point clouds.

Importing the package is instant: torch is loaded when one of its functions is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pcssl.errors import PcsslError

if TYPE_CHECKING:
    from pcssl.data.single import read_points
    from pcssl.model.file import load
    from pcssl.workflows.finetune import finetune
    from pcssl.workflows.pretrain import pretrain

__version__ = "0.1.0"
__all__ = ["PcsslError", "__version__", "finetune", "load", "pretrain", "read_points"]

_FUNCTION_MODULES = {
    "finetune": "pcssl.workflows.finetune",
    "load": "pcssl.model.file",
    "pretrain": "pcssl.workflows.pretrain",
    "read_points": "pcssl.data.single",
}
_SUBPACKAGES = ("ops", "encoders", "data")


def __getattr__(name: str) -> Any:
    if name in _FUNCTION_MODULES:
        return getattr(import_module(_FUNCTION_MODULES[name]), name)
    if name in _SUBPACKAGES:
        return import_module(f"pcssl.{name}")
    raise AttributeError(f"module 'pcssl' has no attribute '{name}'")
