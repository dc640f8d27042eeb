"""Nested tables of settings: building them from dotted keys, and laying one over another."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from pcssl.errors import PcsslError

Tables = dict[str, Any]

# These tables can be given as a bare name: `encoder = "pointnet"`.
_NAMED = ("method", "encoder", "optimizer", "schedule")


def merge(*layers: Mapping[str, Any]) -> Tables:
    """Merge tables key by key; later layers win."""
    merged: Tables = {}
    for layer in layers:
        for key, value in layer.items():
            below = merged.get(key)
            if isinstance(value, Mapping):
                merged[key] = merge(below if isinstance(below, Mapping) else {}, value)
            else:
                merged[key] = value
    return merged


def nest(settings: Mapping[str, Any]) -> Tables:
    """Expand dotted keys and bare names: {"optimizer.lr": 1} -> {"optimizer": {"lr": 1}}."""
    layers = []
    for key, value in settings.items():
        if key in _NAMED and not isinstance(value, Mapping):
            value = {"name": value}
        for part in reversed(key.split(".")):
            value = {part: value}
        layers.append(value)
    return merge(*layers)


def dotted_keys(tables: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """The full name of every value in `tables`."""
    for key, value in tables.items():
        if isinstance(value, Mapping) and value:
            yield from dotted_keys(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}"


def parse_assignment(text: str) -> tuple[str, Any]:
    """Split KEY=VALUE. The value is TOML; quotes round text and brackets round lists may go."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise PcsslError(f"--set takes KEY=VALUE, such as optimizer.lr=0.01, not '{text}'.")
    for form in (value, f"[{value}]"):
        with suppress(tomllib.TOMLDecodeError):
            return key, tomllib.loads(f"value = {form}")["value"]
    return key, value
