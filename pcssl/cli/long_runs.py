"""What `pcssl pretrain` and `pcssl finetune` share: the flags of a long run, and its stopping."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from pcssl.team import launched_team
from pcssl.training.stopping import Stopped

Force = Annotated[bool, typer.Option("--force", help="Replace the run that --out holds.")]
Resume = Annotated[
    bool,
    typer.Option("--resume", help="Go on with the run in --out, or start it if there is none."),
]
SaveEvery = Annotated[
    float | None,
    typer.Option(metavar="MINUTES", help="Between saves within an epoch. [default: 5]"),
]
TensorBoard = Annotated[
    bool, typer.Option("--tensorboard", help="Also log to the run's tensorboard folder.")
]
_KILLED_BY_SIGNAL = 128


@contextmanager
def printing_how_to_resume(
    command: list[str], save_every: float | None, tensorboard: bool, as_json: bool
) -> Iterator[None]:
    """End a stopped run with a command that works from any folder, and a shell's exit status."""
    try:
        yield
    except Stopped as stopped:
        if stopped.folder is None:
            advice = "Nothing was written yet: run the same command again."
        else:
            words = [*command, "--out", str(stopped.folder.absolute()), "--resume"]
            words += [] if save_every is None else ["--save-every", f"{save_every:g}"]
            words += ["--tensorboard"] * tensorboard + ["--json"] * as_json
            advice = _advice(shlex.join(words))
        if launched_team().leads:
            typer.echo(f"{stopped} {advice}", err=True)
        raise typer.Exit(_KILLED_BY_SIGNAL + stopped.signal) from None


def _advice(arguments: str) -> str:
    processes = launched_team().size
    if processes == 1:
        return f"Resume with: pcssl {arguments}"
    if os.environ.get("LOCAL_WORLD_SIZE") == str(processes):
        return (
            f"Resume with: torchrun --standalone --nproc-per-node {processes} -m pcssl {arguments}"
        )
    return f"Resume on each machine with your launcher's options, then: -m pcssl {arguments}"
