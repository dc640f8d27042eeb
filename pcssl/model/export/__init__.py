"""Files that run without pcssl."""

from pcssl.registry import Registry

# By suffix. Each is an ExportFormat.
FORMATS = Registry(
    "format",
    {
        "onnx": "pcssl.model.export.onnx_file:OnnxFile",
        "pt2": "pcssl.model.export.program_file:ProgramFile",
        "pth": "pcssl.model.export.field_file:FieldFile",
    },
)
