"""The `pcssl` command. Commands import the library when they run, so that --help is instant."""

import atexit
import gc
from typing import Annotated

import typer

from pcssl import __version__
from pcssl.cli import (
    data,
    doctor,
    embed,
    evaluate,
    export,
    finetune,
    importing,
    predict,
    pretrain,
    report,
    reproduce,
    search,
)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command("pretrain")(pretrain.pretrain)
app.add_typer(finetune.app, name="finetune")
app.add_typer(evaluate.app, name="evaluate")
app.command("embed")(embed.embed)
app.command("search")(search.search)
app.command("predict")(predict.predict)
app.command("export")(export.export)
app.command("report")(report.report)
app.command("reproduce")(reproduce.reproduce)
app.command("import")(importing.import_checkpoint)
app.add_typer(data.app, name="data")
app.command("doctor")(doctor.doctor)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"pcssl {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Self-supervised learning on point clouds. Try: pcssl pretrain --method pointsmile"""


def main() -> None:
    """Run the command line."""
    # Importing torch makes a million objects that never die. Collections that visit them all, on
    # the way in and on the way out, would be a third of a short command's time.
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    atexit.register(gc.freeze)
    app(prog_name="pcssl")
