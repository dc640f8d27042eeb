"""A table laid out at a budget: the work behind each of its cells."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from pcssl.data import DEMO
from pcssl.errors import PcsslError
from pcssl.recipes import TASKS
from pcssl.recipes.comparison import Column, Comparison, Protocol, Row
from pcssl.recipes.finetuning import FinetuneSettings, resolve_finetuning
from pcssl.recipes.recipe import Recipe, find_recipe
from pcssl.recipes.resolve import resolve
from pcssl.recipes.settings import PretrainSettings
from pcssl.recipes.tables import Tables, merge
from pcssl.workflows.reproduce.budget import Budget, picked
from pcssl.workflows.reproduce.job import Job, Work
from pcssl.workflows.reproduce.results import Results
from pcssl.workflows.reproduce.sources import Source, Sources

# An untrained encoder has no method, but its settings are resolved with one.
_ANY_METHOD = {"method": {"name": "simclr"}}
_SHARED_WITH_PROBES = "up", "scale", "features"


@dataclass(frozen=True)
class Cell:
    """The work of each seed. `stand_ins` has, by the name that was wanted, the one that is used."""

    row: Row
    encoder: str
    column: Column
    work: tuple[Work, ...]
    stand_ins: Mapping[str, str]


@dataclass(frozen=True)
class Sheet:
    table: Comparison
    protocol: Protocol
    budget: Budget
    cells: tuple[Cell, ...]

    @property
    def work(self) -> list[tuple[Cell, Work]]:
        return [(cell, work) for cell in self.cells for work in cell.work]

    @property
    def figure_cells(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.column is self.table.figure]


def lay_out(table: Comparison, budget: Budget, sources: Sources, results: Results) -> Sheet:
    protocol = table.short if budget.short else table.full
    if protocol is None:
        raise PcsslError(f"The table {table.name} has no [short] protocol. Leave out --short.")
    columns = picked(table.measured, budget.columns)
    rows, cells = picked(table.rows, budget.rows), []
    for encoder, row, column in product(budget.encoders(protocol.encoders), rows, columns):
        try:
            options = list(_Layout(table, protocol, budget, sources).cells(row, encoder, column))
        except PcsslError as error:
            raise PcsslError(f"In the row '{row.name}' of {table.name}: {error}") from error
        kept = (cell for cell in options if any(map(results.find, cell.work)))
        possible = (cell for cell in options if not cell.work[0].missing)
        cells.append(next(kept, None) or next(possible, options[0]))
    return Sheet(table, protocol, budget, tuple(cells))


@dataclass(frozen=True)
class _Layout:
    table: Comparison
    protocol: Protocol
    budget: Budget
    sources: Sources

    def cells(self, row: Row, encoder: str, column: Column) -> Iterator[Cell]:
        """The cell on the data that the table names, and then on any stand-ins."""
        given = merge(self.protocol.pretrain, row.pretrain, self.budget.overrides(False))
        given = merge(given, {"encoder": {"name": encoder}})
        if "data" not in given:
            raise PcsslError("It has no data to pre-train on. Set `data` under [full.pretrain].")
        if column.measure == "curve" and not row.pretrained:
            raise PcsslError("A row that is not pre-trained has no curve. Take it out.")
        extra = given.get("extra_data", [])
        names = [column.data or given["data"], given["data"]]
        names += extra if isinstance(extra, list) else [extra]
        wanted = list(dict.fromkeys(map(str, names)))
        is_picture = column is self.table.figure and column.measure != "curve"
        seeds = range(1 if is_picture else self.budget.seeds or self.table.seeds)
        for used in product(*map(self._choices, wanted)):
            chosen = dict(zip(wanted, used, strict=True))
            data = [chosen[str(name)] for name in names]
            work = tuple(self._work(row, column, given | {"seed": s}, *data) for s in seeds)
            stand_ins = {old: new for old, new in chosen.items() if old != new}
            stand_ins = {old: new for old, new in stand_ins.items() if new in work[0].sources}
            yield Cell(row, encoder, column, work, stand_ins)

    def _choices(self, name: str) -> list[str]:
        stand_in = self.table.data[name].stand_in if name in self.table.data else None
        return [name, stand_in] if stand_in and not self._source(name).path else [name]

    def _source(self, name: str) -> Source:
        return self.sources.find(name, self.table.data)

    def _work(self, row: Row, column: Column, given: Tables, scored: str, *trained_on: str) -> Work:
        measured_on, main, *extra = map(self._source, (scored, *trained_on))
        settings = _pretraining(given, row.pretrained, main, extra)
        finetune = None
        if column.measure in TASKS:
            own = self.table.data[scored].finetune if scored in self.table.data else {}
            layers = self.protocol.finetune, row.finetune, own, self.budget.overrides(True)
            finetune = _finetuning(column, merge(*layers), settings, measured_on)
        job = Job(
            measure=column.measure,
            data=None if column.measure == "curve" else measured_on.name,
            split=column.split,
            seed=settings.seed,
            encoder=(finetune or settings).encoder,
            pretrain=settings.model_copy(update={"method_file": None}) if row.pretrained else None,
            finetune=finetune,
        )
        by_name = {source.name: source for source in (measured_on, main, *extra)}
        if len(by_name) < len({measured_on, main, *extra}):
            raise PcsslError("Two of its data sets have one name. Name them under [data.NAME].")
        uses = [(by_name[name], split) for name, split in job.uses]
        copies = (c for each, split in uses if each.path for c in self.sources.copies(each, split))
        return Work(job, {each.name: each for each, _ in uses}, tuple(copies), settings.method_file)


def _pretraining(
    given: Tables, pretrained: bool, main: Source, extra: list[Source]
) -> PretrainSettings:
    own = merge(_data_settings(main), {k: v for k, v in given.items() if k != "data"})
    recipe = _take_recipe(own)
    if not pretrained and "name" not in merge(_recipe(recipe).common, own).get("method", {}):
        own = merge(own, _ANY_METHOD)
    names = {"data": main.name, "extra_data": tuple(source.name for source in extra)}
    settings = resolve(recipe, own)
    for key in _SHARED_WITH_PROBES:
        if getattr(settings, key) != getattr(main.options, key):
            raise PcsslError(
                f"It sets {key} for pre-training alone, so the encoder would be scored on other "
                f"input than it was trained on. Set it under [data.{main.name}], or give the row "
                "a [data.NAME] of its own, with a `path`."
            )
    return settings.model_copy(update=names)


def _finetuning(
    column: Column, given: Tables, start: PretrainSettings, source: Source
) -> FinetuneSettings:
    """The encoder is the row's whether it is pre-trained or not, so that the two compare."""
    task, recipe = column.measure, _take_recipe(given)
    own = merge(_data_settings(source), given, {"seed": start.seed, "split": column.split})
    family = merge({"encoder": {"name": start.encoder.name}}, own)
    name = resolve_finetuning(task, recipe, family).encoder.name
    inherited = start.encoder.model_dump() if name == start.encoder.name else {"name": name}
    stated = _recipe(recipe, task).tables(name).get("encoder", {})
    own = merge({"encoder": inherited}, {"encoder": stated}, own)
    return resolve_finetuning(task, recipe, own).model_copy(update={"data": source.name})


def _take_recipe(settings: Tables) -> str | None:
    return str(settings.pop("recipe")) if "recipe" in settings else None


def _recipe(recipe: str | None, task: str = "") -> Recipe:
    return Recipe() if recipe is None else find_recipe(recipe, task)


def _data_settings(source: Source) -> Tables:
    """Only `demo` brings defaults of its own, so no setting depends on where the data is."""
    options = source.options.model_dump(mode="json", exclude={"labels"}, exclude_none=True)
    return options | {"data": DEMO if source.sought == DEMO else Path(source.name)}
