"""Names mapped to import strings, so that listing the choices imports nothing."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from pcssl.errors import PcsslError, nearest_hint


@dataclass(frozen=True)
class Registry:
    """The known things of one `kind`, each as "module:attribute"."""

    kind: str
    entries: dict[str, str]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.entries)

    def require(self, name: str) -> None:
        """Raise PcsslError, with the nearest name, unless `name` is known."""
        if name not in self.entries:
            raise PcsslError(
                f"Unknown {self.kind} '{name}'.{nearest_hint(name, self.names)} "
                f"The choices are: {', '.join(self.names)}."
            )

    def load(self, name: str) -> Any:
        self.require(name)
        return resolve_name(self.entries[name])
