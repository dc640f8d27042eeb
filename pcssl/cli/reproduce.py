"""pcssl reproduce"""

import logging
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from pcssl.cli.terminal import Device, JsonFlag, print_result, reporting
from pcssl.errors import PcsslError, first_few
from pcssl.files import read_text, replacing
from pcssl.recipes import table_names
from pcssl.recipes.tables import parse_assignment
from pcssl.team import launched_team

if TYPE_CHECKING:
    from pcssl.workflows.reproduce.budget import Budget
    from pcssl.workflows.reproduce.reproduction import Reproduction

logger = logging.getLogger(__name__)

_BLOCK = re.compile(r"^(<!-- pcssl reproduce ([^\n]*) -->\n).*?^(?=<!-- end -->)", re.M | re.S)


def _option(flag: str, metavar: str, text: str) -> Any:
    return Option(flag, metavar=metavar, help=text)


def _count(flag: str, text: str) -> Any:
    return Option(flag, metavar="N", min=1, help=text)


_TABLES = Argument(metavar="[TABLE]...", help="Names or TOML files. Without any, list the names.")
_DATA = _option("--data", "FOLDER|NAME=PATH", "Where the data sets are. Repeatable.")
_SHORT = Option("--short", help="Use the table's short protocol: minutes for each run.")
_ENCODER = _option("--encoder", "NAME", "Only this encoder: pointnet or dgcnn.")
_PRECISION = _option("--precision", "NAME", "float32 or bfloat16.")
_SET = _option("--set", "KEY=VALUE", "A setting of every row; finetune.KEY for fine-tuning.")
_RESULTS = _option("--results", "FOLDER", "Where finished results are kept and reused.")
_RUNS = _option("--runs", "FOLDER", "Where the run folders go.")
_PLAN = Option("--plan", help="Only print what would be run, and for how long.")
_SHOW = Option("--show", help="Only print the kept results. No data is read.")
_UPDATE = _option(
    "--update", "PAGE", "Rewrite the marked tables of a Markdown file from the results."
)


def reproduce(
    context: typer.Context,
    tables: Annotated[list[str] | None, _TABLES] = None,
    data: Annotated[list[str] | None, _DATA] = None,
    short: Annotated[bool, _SHORT] = False,
    encoder: Annotated[str | None, _ENCODER] = None,
    epochs: Annotated[int | None, _count("--epochs", "Of pre-training.")] = None,
    finetune_epochs: Annotated[int | None, _count("--finetune-epochs", "Of fine-tuning.")] = None,
    points: Annotated[int | None, _count("--points", "In training. Probes take 1,024.")] = None,
    precision: Annotated[str | None, _PRECISION] = None,
    seeds: Annotated[int | None, _count("--seeds", "Runs of each row.")] = None,
    rows: Annotated[list[str] | None, _option("--row", "NAME", "Only this. Repeatable.")] = None,
    columns: Annotated[list[str] | None, _option("--column", "NAME", "The same.")] = None,
    assignments: Annotated[list[str] | None, _SET] = None,
    results: Annotated[Path, _RESULTS] = Path("results"),
    runs: Annotated[Path, _RUNS] = Path("runs/reproduce"),
    device: Device = "auto",
    plan: Annotated[bool, _PLAN] = False,
    show: Annotated[bool, _SHOW] = False,
    update: Annotated[Path | None, _UPDATE] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a paper's table, or your own, and print the scores beside the paper's."""
    with reporting():
        if update and tables:
            raise PcsslError("--update takes its tables from the page. Leave out TABLE.")
        if update:
            _update(update, results, context)
            return print_result({"page": str(update)}, f"{update} is up to date.", as_json)
        if not tables:
            return _list_tables(as_json)
        if launched_team().size > 1:
            raise PcsslError(
                "pcssl reproduce does not run under torchrun. Start it once for each GPU, with "
                "its --device: they share the work."
            )
        from pcssl.workflows.reproduce.reproduction import Reproduction

        places, folders = None if show else data or [], (results.expanduser(), runs.expanduser())
        whole = Reproduction(tables, _budget(context.params), places, *folders, device)
        return _print_plan(whole, as_json) if plan else _run_and_print(whole, show, as_json)


def _budget(params: Mapping[str, Any]) -> "Budget":
    from pcssl.workflows.reproduce.budget import Budget

    given = {key: params[key] for key in Budget.model_fields if params.get(key)}
    return Budget(**given, settings=dict(map(parse_assignment, params["assignments"] or ())))


def _list_tables(as_json: bool) -> None:
    from pcssl.recipes.comparison import find_table

    titles = {name: find_table(name).title for name in table_names()}
    text = "\n".join(f"{name:<22}{title}" for name, title in titles.items())
    print_result({"tables": titles}, text, as_json)


def _missing(whole: "Reproduction") -> tuple[dict[str, str], str]:
    cures = {source.name: source.cure for source in whole.missing}
    return cures, "".join(f"\nNot run, for want of {name}. {cure}" for name, cure in cures.items())


def _print_plan(whole: "Reproduction", as_json: bool) -> None:
    from pcssl.cli.table_text import plan_text

    (missing, lacks), jobs = _missing(whole), [vars(job) for job in whole.plan]
    fields = {"plan": jobs, "seconds": sum(job.seconds for job in whole.plan), "missing": missing}
    print_result(fields, plan_text(whole.plan) + _stand_ins(whole) + lacks, as_json)


def _stand_ins(whole: "Reproduction") -> str:
    pairs = {pair for sheet in whole.sheets for c in sheet.cells for pair in c.stand_ins.items()}
    return "".join(f"\n{new} stands in for {old}." for old, new in sorted(pairs))


def _run_and_print(whole: "Reproduction", show: bool, as_json: bool) -> None:
    from pcssl.cli.table_text import plan_text, table_json, table_text

    (missing, lacks), failures = ({}, "") if show else _missing(whole), {}
    if not show:
        logger.info(plan_text(whole.plan) + _stand_ins(whole) + lacks)
        try:
            failures = whole.run()
        except KeyboardInterrupt:
            logger.info("The same command goes on from here.")
            raise
    tables = [table_json(sheet, whole.results) for sheet in whole.sheets]
    text = "\n\n".join(table_text(sheet, whole.results, Path()) for sheet in whole.sheets)
    fields = {"tables": tables, "missing": missing, "failed": failures}
    print_result(fields, text + "\n" * bool(lacks) + lacks, as_json)
    if failures:
        listed = first_few([f"{job}: {error}" for job, error in failures.items()])
        raise PcsslError(f"{len(failures)} of the results could not be made:{listed}")
    if missing and not any(cell["count"] for table in tables for cell in table["cells"]):
        raise PcsslError(f"No row can be run without {' and '.join(missing)}.")


def _update(page: Path, results: Path, context: typer.Context) -> None:
    """Each marker holds the arguments of its tables. The text between markers is kept."""
    from pcssl.cli.table_text import table_text
    from pcssl.workflows.reproduce.reproduction import Reproduction

    def filled(block: re.Match[str]) -> str:
        if "<!-- pcssl reproduce" in block[0][1:]:
            raise PcsslError(f"In {page}, {block[1].strip()} lacks its line <!-- end -->.")
        try:
            words = shlex.split(block[2])
        except ValueError as error:
            raise PcsslError(f"In {page}, {block[1].strip()} has an open quote.") from error
        params = context.command.make_context("pcssl reproduce", words).params
        whole = Reproduction(params["tables"] or (), _budget(params), None, results)
        texts = (table_text(sheet, whole.results, page.parent) for sheet in whole.sheets)
        return block[1] + "".join(f"\n{text}\n" for text in texts) + "\n"

    text, count = _BLOCK.subn(filled, read_text(page))
    if not count:
        raise PcsslError(
            f"{page} marks no table. Give it a line <!-- pcssl reproduce TABLE --> and then a line "
            "<!-- end -->."
        )
    with replacing(page) as scratch:
        scratch.write_text(text, encoding="utf-8")
