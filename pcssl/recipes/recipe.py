"""Recipe files: the published ones, the defaults, the user's own and a run's config.toml."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

import tomli_w

from pcssl.encoders import ENCODERS
from pcssl.errors import PcsslError, nearest_hint
from pcssl.files import read_text
from pcssl.recipes import PUBLISHED, recipe_names
from pcssl.recipes.tables import Tables, merge, nest
from pcssl.schema import Table

FORMAT_KEY = "pcssl_format"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Recipe:
    """Some or all of a run's settings.

    Attributes:
        common: the settings for any encoder.
        for_encoder: by encoder name, settings that are laid over the common ones.
        standalone: leave out the tuned defaults, so that a change to them cannot change this run.
    """

    common: Tables = field(default_factory=dict)
    for_encoder: dict[str, Tables] = field(default_factory=dict)
    standalone: bool = False

    def tables(self, encoder: str) -> Tables:
        return merge(self.common, self.for_encoder.get(encoder, {}))


def find_recipe(recipe: str | Path, task: str = "") -> Recipe:
    """Read a published recipe by name, or a TOML file by path."""
    names = recipe_names(task)
    if recipe in names:
        return read_recipe(PUBLISHED / task / f"{recipe}.toml")
    path = Path(recipe).expanduser()
    if not path.is_file():
        raise PcsslError(
            f"The recipe '{recipe}' is neither a file nor one of {', '.join(names)}."
            f"{nearest_hint(str(recipe), names)} To repeat a run, pass its config.toml."
        )
    return read_recipe(path)


def read_versioned(path: Path) -> Tables:
    """The tables of a TOML file, without the version of its format."""
    try:
        tables = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise PcsslError(f"{path} is not valid TOML: {error}. Correct that line.") from error
    version = tables.pop(FORMAT_KEY, FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise PcsslError(
            f"{path} has settings format {version!r}, and this pcssl reads format "
            f"{FORMAT_VERSION}. Upgrade pcssl."
        )
    return tables


def read_recipe(path: Path) -> Recipe:
    tables = read_versioned(path)
    standalone = tables.pop("standalone", False)
    if not isinstance(standalone, bool):
        raise PcsslError(f"standalone in {path} is {standalone!r}. Write true or false.")
    for_encoder = _encoder_sections(path, tables.pop("for_encoder", {}))
    return Recipe(nest(tables), for_encoder, standalone)


def _encoder_sections(path: Path, sections: object) -> dict[str, Tables]:
    if not (isinstance(sections, dict) and all(isinstance(s, dict) for s in sections.values())):
        raise PcsslError(f"for_encoder in {path} must hold tables, such as [for_encoder.dgcnn].")
    for name in sections:
        ENCODERS.require(name)
    return {name: nest(section) for name, section in sections.items()}


def recipe_text(settings: Table) -> str:
    """Every setting, as a recipe that repeats the run."""
    header = {FORMAT_KEY: FORMAT_VERSION, "standalone": True}
    return tomli_w.dumps(header | settings.model_dump(mode="json", exclude_none=True))
