"""Self-supervised learning on point clouds.

Importing the package is instant: torch is loaded when one of its functions is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pcssl.errors import PcsslError

if TYPE_CHECKING:
    from pcssl import data, encoders, layers, losses, ops
    from pcssl.data.options import DataOptions
    from pcssl.data.single import read_points
    from pcssl.model.file import load, save_model
    from pcssl.model.pretrained import Model
    from pcssl.model.transformer import PointCloudEmbedder
    from pcssl.workflows.embed import embed
    from pcssl.workflows.evaluate import evaluate_probe
    from pcssl.workflows.evaluate_task import evaluate_task
    from pcssl.workflows.export import export_model
    from pcssl.workflows.finetune import finetune
    from pcssl.workflows.predict import predict
    from pcssl.workflows.pretrain import pretrain
    from pcssl.workflows.report import write_report
    from pcssl.workflows.search import search

__version__ = "0.1.0"
__all__ = [
    "DataOptions",
    "Model",
    "PcsslError",
    "PointCloudEmbedder",
    "__version__",
    "data",
    "embed",
    "encoders",
    "evaluate_probe",
    "evaluate_task",
    "export_model",
    "finetune",
    "layers",
    "load",
    "losses",
    "ops",
    "predict",
    "pretrain",
    "read_points",
    "save_model",
    "search",
    "write_report",
]

_HOMES = {
    "DataOptions": "data.options",
    "Model": "model.pretrained",
    "PointCloudEmbedder": "model.transformer",
    "embed": "workflows.embed",
    "evaluate_probe": "workflows.evaluate",
    "evaluate_task": "workflows.evaluate_task",
    "export_model": "workflows.export",
    "finetune": "workflows.finetune",
    "load": "model.file",
    "predict": "workflows.predict",
    "pretrain": "workflows.pretrain",
    "read_points": "data.single",
    "save_model": "model.file",
    "search": "workflows.search",
    "write_report": "workflows.report",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"pcssl.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"pcssl.{name}")
    raise AttributeError(f"module 'pcssl' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
