"""What an exported file says about itself: all that is needed to feed it and to read its output."""

from typing import Any

import numpy as np

from pcssl import __version__
from pcssl.data.geometry import turn_upright
from pcssl.model.export.base import Exportable
from pcssl.model.pose import HALF_TURNS

FORMAT_VERSION = 1


def export_metadata(model: Exportable) -> dict[str, Any]:
    """docs/export.md describes each key. The origin stays behind, as it names the user's data."""
    about, encoder = model.description, model.encoder
    inputs = {"clouds": _array("float32", "batch", "points", encoder.in_channels)}
    if model.takes_category:
        inputs["category"] = _array("int64", "batch")
    per_point = ["points"] * (about.task in ("partseg", "semseg"))
    width = len(about.class_names) if model.network else encoder.out_features

    rotation, blocks = turn_upright(np.eye(3), about.preprocessing.up), None
    if about.blocks:
        from_z_up = turn_upright(np.eye(3), "z")
        rotation = rotation @ from_z_up.T
        last = from_z_up if about.blocks.network_up == "y" else np.eye(3)
        blocks = about.blocks.model_dump(mode="json") | {"rotation": _whole(last)}
    # A saved probe takes this mean itself, and a fine-tuned network does without.
    is_averaged = about.preprocessing.frame == "principal" and not model.network
    return {
        "format_version": FORMAT_VERSION,
        "pcssl_version": __version__,
        "task": about.task,
        "encoder": about.encoder.model_dump(mode="json"),
        "inputs": inputs,
        "channels": about.inputs,
        "min_points": encoder.min_points,
        "outputs": {model.output_name: _array("float32", "batch", *per_point, width)},
        "preprocessing": about.preprocessing.model_dump(mode="json")
        | {"rotation": _whole(rotation)},
        "blocks": blocks,
        "mean_over": [list(signs) for signs in HALF_TURNS] if is_averaged else None,
        "class_names": list(about.class_names) if model.network else [],
        "categories": {k: list(v) for k, v in about.categories.items() if model.takes_category},
    }


def _array(dtype: str, *shape: int | str) -> dict[str, Any]:
    return {"dtype": dtype, "shape": list(shape)}


def _whole(rotation: Any) -> Any:
    return rotation.astype(int).tolist()
