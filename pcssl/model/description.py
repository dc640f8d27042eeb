"""What a model file says about itself. Reading it does not import torch."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError
from safetensors import SafetensorError, safe_open

from pcssl.data.clouds import ROOM_POSITION, Clouds
from pcssl.data.options import FEATURE_CHANNELS
from pcssl.data.preprocessing import Preprocessing
from pcssl.errors import PcsslError, nearest_hint
from pcssl.schema import Table

FORMAT_VERSION = 1
METADATA_KEY = "pcssl"
MODEL_FILE = "model.safetensors"
BUNDLED = Path(__file__).with_name("bundled")
# The linear probes of both papers read this many points of each cloud.
PROTOCOL_POINTS = 1024

TaskName = Literal["pretrain", "classify", "partseg", "semseg"]


class Component(BaseModel):
    """An encoder or a method: its name in the registry, with its options beside it."""

    model_config = ConfigDict(frozen=True, extra="allow")

    name: str

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Origin(Table):
    """How the weights were made. It holds no path, so that a model can be shared.

    Of an imported checkpoint, only its file name and SHA-256 are known: `imported_from`.
    """

    data: str = "unknown data"
    clouds: int = 0
    seed: int = 0
    steps: int = 0
    device: str = ""
    backend: str = ""
    versions: dict[str, str]
    settings: dict[str, Any] = Field(default_factory=dict)
    initialized_from: "Origin | None" = None
    imported_from: dict[str, str] | None = None


class Blocks(Table):
    """How a scan becomes the network's input.

    Attributes:
        side: of a block, in the units of a user's files.
        room_position: whether a point's place in its scan follows the features.
        network_up: the input's up axis. The field's checkpoints have z.
    """

    side: PositiveFloat = 1.0
    room_position: bool = False
    network_up: Literal["y", "z"] = "y"

    def prepare(self, blocks: Clouds, preprocessing: Preprocessing) -> Clouds:
        """Blocks as they are cut, with z up, as the network takes them."""
        turned_to_y = "z" if self.network_up == "y" else "y"
        blocks = preprocessing.model_copy(update={"up": turned_to_y}).apply(blocks)
        return replace(blocks, features=blocks.features + (ROOM_POSITION,) * self.room_position)


class Labelling(Table):
    """Where a head's labels came from, so that it is scored on the like.

    Attributes:
        variant: the benchmark's form, or the area that was held out.
        point_labels: the field of a user's files.
        ignored: the values of that field that mean "no label".
    """

    variant: str | None = None
    point_labels: str | None = None
    ignored: tuple[int, ...] = ()


class SavedProbe(Table):
    """The classifier that a probe fitted on the frozen encoder's features of so many `clouds`."""

    name: Literal["svm", "knn", "linear", "fewshot"]
    settings: dict[str, int | float]
    clouds: PositiveInt


class Description(Table):
    """Attributes:
    task: what the head does; "pretrain" is an encoder alone.
    method: that of a pre-training run.
    probe: what the head is, if it is not the encoder's published one.
    class_names: the head's outputs, or else the classes of the training data.
    categories: for part segmentation, those that the network is told, each with its parts.
    """

    format_version: int = FORMAT_VERSION
    task: TaskName = "pretrain"
    encoder: Component
    method: Component | None = None
    probe: SavedProbe | None = None
    preprocessing: Preprocessing
    blocks: Blocks | None = None
    class_names: tuple[str, ...]
    categories: dict[str, tuple[int, ...]] = Field(default_factory=dict)
    labelling: Labelling = Labelling()
    origin: Origin

    @property
    def inputs(self) -> dict[str, int]:
        """The encoder's inputs in order, each with its number of channels."""
        features = {str(name): FEATURE_CHANNELS[name] for name in self.preprocessing.features}
        position = {ROOM_POSITION: 3} if self.blocks and self.blocks.room_position else {}
        return {"xyz": 3} | features | position

    def require_whole_shapes(self) -> None:
        """Refuse to treat a network for blocks of scans as one for shapes."""
        if self.blocks:
            raise PcsslError(
                f"This model takes blocks of scans ({', '.join(self.inputs)}), not whole shapes. "
                "Use it with `pcssl predict`, `pcssl evaluate semseg` or `pcssl finetune semseg`."
            )


def bundled_models() -> dict[str, Path]:
    """The models that come with the package, by name."""
    return {path.stem: path for path in sorted(BUNDLED.glob("*.safetensors"))}


def is_bundled(model: str | Path) -> bool:
    """Whether `model` names a bundled model. A path of that name wins."""
    return str(model) in bundled_models() and not Path(model).exists()


def find_model_file(model: str | Path) -> Path:
    """The model file that a run folder, a file's path or a bundled model's name stands for."""
    if is_bundled(model):
        return bundled_models()[str(model)]
    path = Path(model).expanduser()
    if path.is_dir():
        if not (path / MODEL_FILE).is_file():
            raise PcsslError(
                f"{path} holds no {MODEL_FILE}. Pass the folder of a run that has finished."
            )
        return path / MODEL_FILE
    if not path.exists():
        names = list(bundled_models())
        bundled = f", or one of the bundled models: {', '.join(names)}" * bool(names)
        raise PcsslError(
            f"The model {path} does not exist.{nearest_hint(str(model), names)} Pass a run folder "
            f"or its {MODEL_FILE}{bundled}."
        )
    return path


def damaged(path: Path | str, cause: object) -> PcsslError:
    """The error for a model file that cannot be used."""
    return PcsslError(
        f"{path} is damaged or is not a pcssl model ({cause}). "
        f"Pass a whole {MODEL_FILE} that pcssl wrote, or convert another project's checkpoint with "
        "`pcssl import`."
    )


def read_description(path: Path) -> Description:
    """Read the header of a model file, and none of its weights."""
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise damaged(path, error) from error
    if METADATA_KEY not in metadata:
        raise damaged(path, "it has no pcssl description")
    return parse_description(metadata[METADATA_KEY], path)


def parse_description(text: str, path: Path | str) -> Description:
    try:
        fields = json.loads(text)
        version = fields["format_version"]
        if version != FORMAT_VERSION:
            raise PcsslError(
                f"{path} has model format {version}, and this pcssl reads format "
                f"{FORMAT_VERSION}. Upgrade pcssl."
            )
        return Description.model_validate(fields)
    except (ValidationError, json.JSONDecodeError, KeyError, TypeError) as error:
        raise damaged(path, "its description is not valid") from error
