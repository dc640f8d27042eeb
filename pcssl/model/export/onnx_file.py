"""ONNX in standard operators, with the weights inside."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pcssl.errors import PcsslError
from pcssl.extras import require_extra
from pcssl.model.description import METADATA_KEY
from pcssl.model.export.base import Exportable, ExportFormat, Inputs

OPSET = 18
_MOST_BYTES = 2_000_000_000  # of a protocol buffer, less room for the graph


class OnnxFile(ExportFormat):
    def __init__(self, model: Exportable) -> None:
        super().__init__(model)
        require_extra("onnxscript", "onnx", "Export to ONNX")
        self._runtime = require_extra("onnxruntime", "onnx", "Export to ONNX")
        size = sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))
        if size > _MOST_BYTES:
            raise PcsslError(
                f"The model has {size / 1e9:.1f} GB of weights, and one ONNX file holds 2. "
                "Export it to .pt2."
            )

    def content(self, metadata: str) -> bytes:
        with self.model.tracing() as (inputs, free_axes):
            program = torch.onnx.export(
                self.model,
                inputs,
                dynamic_shapes=free_axes,
                output_names=[self.model.output_name],
                opset_version=OPSET,
                verbose=False,
            )
        assert program is not None
        proto: Any = program.model_proto
        graph = proto.graph
        # The exporter's notes hold stack traces, and so this machine's paths.
        values = *graph.input, *graph.output, *graph.value_info, *graph.initializer
        for part in (proto, graph, *graph.node, *values):
            part.ClearField("metadata_props")
            part.ClearField("doc_string")
        proto.metadata_props.add(key=METADATA_KEY, value=metadata)
        return bytes(proto.SerializeToString())

    def open(self, path: Path) -> Callable[[Inputs], Tensor]:
        options = self._runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = self._runtime.InferenceSession(
            path.read_bytes(), options, providers=["CPUExecutionProvider"]
        )

        def run(inputs: Inputs) -> Tensor:
            (out,) = session.run(None, {name: value.numpy() for name, value in inputs.items()})
            return torch.from_numpy(out)

        return run
