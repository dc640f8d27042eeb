"""What decides a run's result, so that a resume or another process can be checked against it."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from hashlib import file_digest
from typing import Any, NamedTuple, Self
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from pcssl.data import Clouds
from pcssl.data.clouds import POINT_LABEL, Texts
from pcssl.data.rows import Array, pieces
from pcssl.model.description import find_model_file
from pcssl.recipes.finetuning import FinetuneSettings
from pcssl.recipes.settings import PATH_SETTINGS, PretrainSettings

FORMAT_VERSION = 1
# These may change between two starts. Of the paths among them, the content is compared.
FREE_SETTINGS = frozenset({*PATH_SETTINGS, "device", "cuda_graph", "log_every", "probe"})
_NAMED_CLOUDS = 3


class Checksums(NamedTuple):
    """A CRC-32 for each cloud, and the clouds' names if they have any."""

    values: NDArray[np.uint32]
    names: Texts | None = None


@dataclass(frozen=True)
class Identity:
    """`settings` are by dotted key, and `data` by words that say what was summed."""

    settings: dict[str, Any]
    data: dict[str, Checksums] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        settings: PretrainSettings | FinetuneSettings,
        parts: Mapping[str, Clouds | None],
        class_names: tuple[str, ...] | None = None,
    ) -> Self:
        """Labels count only with `class_names`: in pre-training they change no weight."""
        flat = dict(_flattened(settings.model_dump(mode="json", exclude=set(FREE_SETTINGS))))
        if settings.init:
            with find_model_file(settings.init).open("rb") as model:
                flat["the SHA-256 of --init"] = file_digest(model, "sha256").hexdigest()[:16]
        if class_names is not None:
            flat["the classes"] = list(class_names)
        data = {}
        for part, clouds in parts.items():
            if clouds is None:
                continue
            data[f"the {part} clouds"] = _checksums(clouds, clouds.inputs)
            if class_names is not None:
                labels = clouds.labels, clouds.point_fields.get(POINT_LABEL)
                data[f"the {part} labels"] = _checksums(clouds, *labels)
        return cls(flat, data)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        data = {k: Checksums(np.frombuffer(b64decode(v), "<u4")) for k, v in fields["data"].items()}
        return cls(dict(fields["settings"]), data)

    def to_json(self) -> dict[str, Any]:
        data = {name: b64encode(each.values.tobytes()).decode() for name, each in self.data.items()}
        return {"format_version": FORMAT_VERSION, "settings": self.settings, "data": data}

    def differences_from(self, other: "Identity", then: str, now: str) -> list[str]:
        """A line for each. `then` and `now` are the words for `other` and for this one."""
        lines = []
        for key in other.settings | self.settings:
            before, after = other.settings.get(key), self.settings.get(key)
            if before != after:
                lines.append(f"{key}: {_shown(before)} {then}, {_shown(after)} {now}")
        empty = Checksums(np.empty(0, np.uint32))
        for name in other.data | self.data:
            old, new = other.data.get(name, empty).values, self.data.get(name, empty)
            if len(old) != len(new.values):
                # The line of their clouds speaks for the labels too.
                if name.endswith("clouds"):
                    added = _such_as(new, ~np.isin(new.values, old), "new")
                    lines.append(f"{name}: {len(old):,} {then}, {len(new.values):,} {now}{added}")
            elif (changed := old != new.values).any():
                lines.append(f"{name}: {len(old):,} in both{_such_as(new, changed, 'changed')}")
        return lines


def _flattened(tables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tables.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _checksums(clouds: Clouds, *arrays: Array | None) -> Checksums:
    sums = np.zeros(len(clouds), "<u4")
    for array in (each for each in arrays if each is not None):
        for piece in pieces(array):
            rows = zip(array[piece], sums[piece].tolist(), strict=True)
            sums[piece] = [crc32(row.tobytes(), so_far) for row, so_far in rows]
    return Checksums(sums, clouds.names)


def _shown(value: Any) -> str:
    return "not set" if value is None else json.dumps(value, ensure_ascii=False)


def _such_as(checksums: Checksums, chosen: NDArray[np.bool_], word: str) -> str:
    if not chosen.any():
        return ""
    names = np.arange(len(chosen)) if checksums.names is None else checksums.names
    listed = ", ".join(map(str, names[chosen][:_NAMED_CLOUDS]))
    return (
        f", with {chosen.sum():,} {word} ({listed}{', ...' * (int(chosen.sum()) > _NAMED_CLOUDS)})"
    )
