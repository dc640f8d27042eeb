"""From merged tables to checked settings, or to one message that says what is wrong."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from pcssl.augment.policy import ViewPolicy
from pcssl.encoders.options import OPTIONS as ENCODER_OPTIONS
from pcssl.errors import PcsslError, nearest_hint
from pcssl.methods.options import OPTIONS as METHOD_OPTIONS
from pcssl.recipes.settings import PretrainSettings
from pcssl.recipes.tables import Tables, dotted_keys

Settings = TypeVar("Settings", bound=BaseModel)


def checked_settings(schema: type[Settings], tables: Tables) -> Settings:
    """Check `tables`, whose method and encoder are known names, and fill in what is left out."""
    models: dict[str, type[BaseModel]] = {"encoder": ENCODER_OPTIONS[tables["encoder"]["name"]]}
    if "method" in schema.model_fields:
        models["method"] = _method_options(tables)
    known = list(_known_keys(schema, models | {"views.hard": ViewPolicy}))
    identity = ["name", "digest"] if tables.get("method_file") else ["name"]
    _check_keys(tables, known + [f"method.{key}" for key in identity[1:]])
    components = {}
    for kind, model in models.items():
        options = dict(tables[kind])
        named = {key: options.pop(key) for key in identity if key in options}
        with explained(kind):
            components[kind] = named | model(**options).model_dump(mode="json")
    with explained():
        return schema.model_validate(tables | components)


def _method_options(tables: Tables) -> type[BaseModel]:
    if not tables.get("method_file"):
        return METHOD_OPTIONS[tables["method"]["name"]]
    from pcssl.methods.from_file import load_method_file

    return load_method_file(tables["method_file"]).options


def validate(tables: Tables) -> PretrainSettings:
    settings = checked_settings(PretrainSettings, tables)
    with explained("views", "hard"):
        hard = settings.views.hard_policy.model_dump(mode="json", include=set(settings.views.hard))
    return settings.model_copy(update={"views": settings.views.model_copy(update={"hard": hard})})


def _known_keys(
    model: type[BaseModel], open_tables: Mapping[str, type[BaseModel]], prefix: str = ""
) -> Iterator[str]:
    """The dotted names of a model's tables and values; `open_tables` gives those it leaves open."""
    for name, field in model.model_fields.items():
        key = prefix + name
        yield key
        for table in (field.annotation, open_tables.get(key)):
            if isinstance(table, type) and hasattr(table, "model_fields"):
                yield from _known_keys(table, open_tables, f"{key}.")


def _check_keys(tables: Tables, known: Sequence[str]) -> None:
    for key in dotted_keys(tables):
        if key not in known:
            raise PcsslError(f"Unknown setting '{key}'.{_suggestion(key, known)}")


def _suggestion(key: str, known: Sequence[str]) -> str:
    table, _, name = key.lower().replace("-", "_").rpartition(".")
    namesakes = [each for each in known if each.rpartition(".")[2] == name]
    if len(namesakes) == 1:
        return f" Did you mean '{namesakes[0]}'?"
    siblings = [each.rpartition(".")[2] for each in known if each.rpartition(".")[0] == table]
    if table and siblings:
        return f"{nearest_hint(name, siblings)} [{table}] has {', '.join(siblings)}."
    hint = nearest_hint(key, namesakes) or nearest_hint(key, known)
    return hint or f" The settings are {', '.join(k for k in known if '.' not in k)}."


@contextmanager
def explained(*table: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        # Past the setting's name, pydantic's location holds list positions and type names.
        names = [part for part in first["loc"] if isinstance(part, str) and part.isidentifier()]
        key = ".".join((*table, *names))
        rule = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        rule = rule.replace("a valid tuple", "a list, such as [1, 2]")
        found = "" if isinstance(first["input"], Mapping) else f" = {first['input']!r}"
        raise PcsslError(f"Invalid setting {key}{found}: {rule.rstrip('.')}.") from error
