"""A program of torch.export, which needs torch alone."""

from collections.abc import Callable
from io import BytesIO
from pathlib import Path

import torch
from torch import Tensor

from pcssl.model.description import METADATA_KEY
from pcssl.model.export.base import ExportFormat, Inputs, quiet_torch


class ProgramFile(ExportFormat):
    def content(self, metadata: str) -> bytes:
        with self.model.tracing() as (inputs, free_axes):
            program = torch.export.export(self.model, inputs, dynamic_shapes=free_axes)
        # An autocast region whose result is unused, as a T-Net's penalty is, could not be loaded.
        program.graph.eliminate_dead_code()
        program.graph_module.delete_all_unused_submodules()
        for module in program.graph_module.modules():
            for node in module.graph.nodes:
                # It holds this machine's paths.
                node.meta.pop("stack_trace", None)
        file = BytesIO()
        torch.export.save(program, file, extra_files={METADATA_KEY: metadata})
        return file.getvalue()

    def open(self, path: Path) -> Callable[[Inputs], Tensor]:
        with quiet_torch(), path.open("rb") as file:
            module = torch.export.load(file).module()
        return lambda inputs: module(*inputs.values())
