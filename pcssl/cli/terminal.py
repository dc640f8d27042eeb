"""What every command shares: results on stdout, and notices and errors on stderr."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, NoReturn

import typer

from pcssl.errors import PcsslError

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
ForceFlag = Annotated[bool, typer.Option("--force", help="Replace an output that exists.")]
DEVICE_HELP = "auto, cpu, cuda or cuda:N."
Device = Annotated[str, typer.Option(metavar="NAME", help=DEVICE_HELP)]
MODEL_ARGUMENT = typer.Argument(
    metavar="MODEL", help="A run folder, a model file, dgcnn-modelnet40 or pointnet-modelnet40."
)
_INTERRUPTED = 130


@contextmanager
def reporting() -> Iterator[None]:
    """Show the library's notices, and end a user's mistake in one message."""
    logger, handler = logging.getLogger("pcssl"), logging.StreamHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    except PcsslError as error:
        _fail(f"Error: {error}")
    except OSError as error:
        _fail(f"Error: {error}. Check the path, its permissions and the free disk space.")
    except KeyboardInterrupt:
        _fail("Interrupted.", _INTERRUPTED)
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def print_result(fields: Mapping[str, Any], text: str, as_json: bool) -> None:
    """The text may hold a path as it was given, in bytes that are no UTF-8."""
    typer.echo(json.dumps(fields) if as_json else text.encode(errors="backslashreplace").decode())


def _fail(message: str, status: int = 1) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(status)
