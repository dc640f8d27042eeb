"""A table of `pcssl reproduce`, as its TOML file gives it. docs/reproduce.md describes the keys."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, model_validator

from pcssl.data import DataOptions
from pcssl.errors import PcsslError, nearest_hint
from pcssl.recipes import COMPARISONS, table_names
from pcssl.recipes.recipe import read_versioned
from pcssl.recipes.tables import Tables, merge, nest
from pcssl.recipes.validation import explained
from pcssl.schema import Table

_BENCHMARKS = COMPARISONS / "bases" / "benchmarks.toml"
_SET_ELSEWHERE = {
    "seed": "a table counts its `seeds`",
    "labels": "it belongs under [data.NAME]",
    "init": "a row starts from new weights",
}


def _layer(settings: Tables) -> Tables:
    for key in _SET_ELSEWHERE.keys() & settings.keys():
        raise ValueError(f"leave out {key}, as {_SET_ELSEWHERE[key]}")
    return nest(settings)


Layer = Annotated[Tables, AfterValidator(_layer)]


class DataEntry(DataOptions):
    """Where a named data set is and how it is read. A stand-in may need settings of its own."""

    path: str | None = None
    stand_in: str | None = None
    finetune: Layer = Field(default_factory=dict)


class Column(Table):
    """What is measured of each row. Only a table's figure may be a map or a curve."""

    name: str
    measure: Literal["svm", "knn", "linear", "classify", "partseg", "semseg", "tsne", "curve"]
    data: str | None = None
    split: Literal["test", "validation"] = "test"
    score: Literal["accuracy", "class_accuracy", "miou", "class_miou"] = "accuracy"

    @model_validator(mode="after")
    def _check(self) -> Self:
        needed = {"miou": ("partseg", "semseg"), "class_miou": ("partseg",)}
        needed["class_accuracy"] = ("svm", "knn", "linear", "classify", "semseg")
        if self.measure not in needed.get(self.score, (self.measure,)):
            raise ValueError(f"{self.measure} has no score {self.score}")
        return self


class Row(Table):
    """`paper` has the published figures: by the encoder's family, then by column."""

    name: str
    pretrained: bool = True
    pretrain: Layer = Field(default_factory=dict)
    finetune: Layer = Field(default_factory=dict)
    paper: dict[str, dict[str, float]] = Field(default_factory=dict)


class Claim(Table):
    """That `row` beats the rows `against`, or else is `within` so many points of them."""

    text: str
    row: str
    against: tuple[str, ...] = Field(min_length=1)
    within: PositiveFloat | None = None


class Protocol(Table):
    """What all rows stand on."""

    note: str = ""
    encoders: tuple[str, ...] = Field(default=("dgcnn",), min_length=1)
    pretrain: Layer = Field(default_factory=dict)
    finetune: Layer = Field(default_factory=dict)


class Comparison(Table):
    name: str
    title: str
    note: str = ""
    seeds: PositiveInt = 3
    data: dict[str, DataEntry] = Field(default_factory=dict)
    full: Protocol = Protocol()
    short: Protocol | None = None
    columns: tuple[Column, ...] = ()
    figure: Column | None = None
    rows: tuple[Row, ...] = Field(min_length=1)
    claims: tuple[Claim, ...] = ()

    @property
    def measured(self) -> tuple[Column, ...]:
        return (*self.columns, self.figure) if self.figure else self.columns

    @model_validator(mode="after")
    def _check(self) -> Self:
        rows, columns = [row.name for row in self.rows], [each.name for each in self.measured]
        for names in (rows, columns):
            for name in (name for name in names if names.count(name) > 1):
                raise ValueError(f"two rows or columns are named '{name}'")
        if not columns:
            raise ValueError("it needs [[columns]] or a [figure]")
        if any(column.measure in ("tsne", "curve") for column in self.columns):
            raise ValueError("tsne and curve are measures of a [figure], not of columns")
        if self.figure and self.figure.measure not in ("tsne", "curve", "partseg", "semseg"):
            raise ValueError("the measure of a [figure] is tsne, curve, partseg or semseg")
        for name in {n for claim in self.claims for n in (claim.row, *claim.against)} - {*rows}:
            raise ValueError(f"a claim names the unknown row '{name}'")
        for name in {n for row in self.rows for by in row.paper.values() for n in by} - {*columns}:
            raise ValueError(f"a paper's figure is for the unknown column '{name}'")
        return self


def find_table(table: str | Path) -> Comparison:
    """Read one of pcssl's tables by name, or a TOML file by path."""
    path = _path_of(table)
    tables = merge(read_versioned(_BENCHMARKS), {"title": path.stem}, _extended(path, ()))
    try:
        with explained():
            return Comparison.model_validate(tables | {"name": path.stem})
    except PcsslError as error:
        raise PcsslError(f"In the table {table}: {error}") from error


def _path_of(table: str | Path) -> Path:
    names = table_names()
    if table in names or table in [f"bases/{each.stem}" for each in _BENCHMARKS.parent.iterdir()]:
        return COMPARISONS / f"{table}.toml"
    path = Path(table).expanduser()
    if not path.is_file():
        raise PcsslError(
            f"The table '{table}' is neither a file nor one of pcssl's."
            f"{nearest_hint(str(table), names)} `pcssl reproduce` lists those."
        )
    return path


def _extended(path: Path, below: tuple[Path, ...]) -> Tables:
    """A file laid over the one that it extends. Rows add up, and other lists are replaced."""
    if path.resolve() in below:
        raise PcsslError(f"{path} extends itself. Take out one `extends`.")
    own = read_versioned(path)
    if "extends" not in own:
        return own
    base = _extended(_path_of(str(own.pop("extends"))), (*below, path.resolve()))
    if isinstance(base.get("rows"), list) and isinstance(own.get("rows"), list):
        own["rows"] = base["rows"] + own["rows"]
    return merge(base, own)
