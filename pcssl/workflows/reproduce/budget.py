"""How much of a table is run, and at what size."""

import json
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

from pydantic import Field, PositiveInt

from pcssl.encoders import ENCODERS
from pcssl.errors import PcsslError, nearest_hint
from pcssl.recipes.tables import Tables, merge, nest
from pcssl.schema import Table

_FOR_FINETUNING = "finetune."


class _Named(Protocol):
    @property
    def name(self) -> str: ...


Named = TypeVar("Named", bound=_Named)


class Budget(Table):
    """What is left at None is as the table says. `settings` are by dotted key."""

    short: bool = False
    encoder: str | None = None
    epochs: PositiveInt | None = None
    finetune_epochs: PositiveInt | None = None
    points: PositiveInt | None = None
    precision: str | None = None
    seeds: PositiveInt | None = None
    rows: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    settings: dict[str, Any] = Field(default_factory=dict)

    @property
    def flags(self) -> list[str]:
        """The words of a command that has this budget."""
        words = ["--short"] * self.short
        scalars = self.model_dump(exclude={"short", "rows", "columns", "settings"})
        pairs = [(key, value) for key, value in scalars.items() if value is not None]
        pairs += [("row", row) for row in self.rows] + [("column", c) for c in self.columns]
        pairs += [("set", f"{key}={json.dumps(value)}") for key, value in self.settings.items()]
        return words + [
            w for key, value in pairs for w in (f"--{key}".replace("_", "-"), f"{value}")
        ]

    def overrides(self, finetuning: bool) -> Tables:
        """The settings that are laid over a row's, for one of its two trainings."""
        epochs = self.finetune_epochs if finetuning else self.epochs
        flags = {"epochs": epochs, "points": self.points, "precision": self.precision}
        assigned = {
            key.removeprefix(_FOR_FINETUNING): value
            for key, value in self.settings.items()
            if key.startswith(_FOR_FINETUNING) == finetuning
        }
        return merge(nest(assigned), {k: value for k, value in flags.items() if value is not None})

    def encoders(self, listed: Sequence[str]) -> Sequence[str]:
        """A family's name picks the table's own variant of it."""
        if self.encoder is None:
            return listed
        ENCODERS.require(self.encoder)
        return [name for name in listed if family(name) == self.encoder] or [self.encoder]


def family(encoder: str) -> str:
    return encoder.partition("-")[0]


def picked(items: Sequence[Named], wanted: Sequence[str]) -> list[Named]:
    """The rows or columns of those names, in any case; all, if there are no names."""
    names = {name.casefold() for name in wanted}
    return [item for item in items if not names or item.name.casefold() in names]


def require_known(kind: str, wanted: Sequence[str], items: Sequence[_Named]) -> None:
    names = list(dict.fromkeys(item.name for item in items))
    for name in (name for name in wanted if not picked(items, [name])):
        raise PcsslError(
            f"There is no {kind} '{name}'.{nearest_hint(name, names)} The {kind}s are: "
            f"{'; '.join(names)}."
        )
