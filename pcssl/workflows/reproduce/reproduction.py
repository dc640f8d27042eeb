"""Some tables at one budget: what is still to do, and doing it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import Timeout

from pcssl.errors import PcsslError, nearest_hint
from pcssl.recipes import TASKS
from pcssl.recipes.comparison import find_table
from pcssl.workflows.reproduce import figures
from pcssl.workflows.reproduce.budget import Budget, require_known
from pcssl.workflows.reproduce.job import Work
from pcssl.workflows.reproduce.outcome import entries_of
from pcssl.workflows.reproduce.results import Results
from pcssl.workflows.reproduce.sheet import Cell, Sheet, lay_out
from pcssl.workflows.reproduce.sources import Source, Sources
from pcssl.workflows.run_folder import RunFolder

if TYPE_CHECKING:
    from pcssl.workflows.reproduce.runner import Runner

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Planned:
    """One job. `seconds` counts a shared pre-training only for the first job that needs it."""

    table: str
    row: str
    encoder: str
    column: str
    seed: int
    seconds: float

    def __str__(self) -> str:
        return f"{self.table}, {self.row}, {self.encoder}, seed {self.seed}: {self.column}"


class Reproduction:
    """Args:
    tables: names of pcssl's tables, or TOML files.
    data: NAME=PATH, or folders of data sets. With None, only kept results are looked at.
    results: the folder of the kept results.
    runs: the folder of the run folders.
    """

    def __init__(
        self,
        tables: Sequence[str | Path],
        budget: Budget,
        data: Sequence[str | Path] | None,
        results: Path,
        runs: Path = Path("runs/reproduce"),
        device: str = "auto",
    ) -> None:
        found = [find_table(table) for table in dict.fromkeys(tables)]
        require_known("row", budget.rows, [row for table in found for row in table.rows])
        require_known("column", budget.columns, [c for table in found for c in table.measured])
        self.results, self._sources = Results(results), Sources(data)
        self._runs, self._device = runs, device
        sheets = (lay_out(table, budget, self._sources, self.results) for table in found)
        self.sheets = [sheet for sheet in sheets if sheet.cells]
        known = {*self._sources.asked, *(name for table in found for name in table.data)}
        for name in self._sources.named.keys() - known:
            raise PcsslError(f"These tables use no data set '{name}'.{nearest_hint(name, known)}")

    @property
    def missing(self) -> list[Source]:
        """The data sets for want of which some cell cannot be filled."""
        undone = (w for sheet in self.sheets for _, w in sheet.work if not self.results.find(w))
        return list({source.name: source for w in undone for source in w.missing}.values())

    @cached_property
    def _pending(self) -> list[tuple[Sheet, Cell, Work]]:
        """Seed by seed, so that an interrupted table has every row."""
        pending: dict[str, tuple[Sheet, Cell, Work]] = {}
        for sheet in self.sheets:
            undrawn = not figures.figure_path(sheet, self.results).exists()
            for cell, work in sheet.work:
                needs_model = undrawn and cell.column is sheet.table.figure and work.job.finetune
                if not work.missing and (needs_model or not self.results.find(work)):
                    pending.setdefault(work.name, (sheet, cell, work))
        return sorted(pending.values(), key=lambda each: each[2].job.seed)

    @cached_property
    def _runner(self) -> "Runner":
        from pcssl.workflows.reproduce.runner import Runner

        probed = {w.pretraining_name for _, _, w in self._pending if w.job.measure == "curve"}
        return Runner(self._runs, self.results, self._sources, self._device, probed)

    @cached_property
    def plan(self) -> list[Planned]:
        """The jobs to do, with their times on this machine. It writes nothing."""
        if not self._pending:
            return []
        from pcssl.workflows.reproduce.estimate import Estimator

        estimator, counted, planned = Estimator(self._runner.device), set(), []
        for sheet, cell, work in self._pending:
            folder, seconds = self._runner.pretraining_folder(work), 0.0
            if work.job.pretrain and folder not in counted and not RunFolder(folder).is_finished:
                counted.add(folder)
                seconds += estimator.pretraining(work)
            if not RunFolder(self._runs / work.name).is_finished:
                seconds += estimator.measuring(work)
            names = sheet.table.name, cell.row.name, cell.encoder, cell.column.name
            planned.append(Planned(*names, work.job.seed, seconds))
        return planned

    def run(self) -> dict[str, str]:
        """Do the plan and draw the figures. Return the error of each job that failed.

        What another process is doing is put off until the rest is done, and then waited for.
        """
        failures: dict[str, str] = {}
        queue = list(zip(self.plan, (work for _, _, work in self._pending), strict=True))
        if queue:
            self.results.folder.mkdir(parents=True, exist_ok=True)
            put_off = self._try(queue, failures)
            self._runner.waits = True
            self._try(put_off, failures)
        for sheet in self.sheets:
            self._draw(sheet)
        return failures

    def _try(
        self, queue: Sequence[tuple[Planned, Work]], failures: dict[str, str]
    ) -> list[tuple[Planned, Work]]:
        put_off = []
        for number, (planned, work) in enumerate(queue, start=1):
            logger.info(f"[{number}/{len(queue)}] {planned}")
            try:
                self._runner.finish(work)
            except Timeout:
                logger.info("Another process is at it.")
                put_off.append((planned, work))
            except PcsslError as error:
                logger.warning(f"Failed: {error}")
                failures[str(planned)] = str(error)
        return put_off

    def _draw(self, sheet: Sheet) -> None:
        figure, path = sheet.table.figure, figures.figure_path(sheet, self.results)
        entries = [e for e in entries_of(sheet, self.results) if e.cell.column is figure]
        complete = entries and all(len(e.results) == len(e.cell.work) for e in entries)
        if figure is None or not complete or path.exists():
            return
        if figure.measure not in TASKS:
            drawn = (figures.tsne_maps if figure.measure == "tsne" else figures.curves)(entries)
        elif any(entry.cell.work[0].missing for entry in entries):
            return
        else:
            drawn = figures.segmentations(sheet.table.title, entries, self._runner)
        from pcssl.report.style import save_figure

        path.parent.mkdir(exist_ok=True)
        save_figure(drawn, path)
