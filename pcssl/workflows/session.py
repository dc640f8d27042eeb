"""One start of a run: its processes, its signals and its hold on the folder."""

import errno
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pcssl.data.clouds import Skipped
from pcssl.errors import PcsslError, first_few
from pcssl.extras import require_extra
from pcssl.files import read_text
from pcssl.team import Team, launched_team
from pcssl.training.stopping import Stopped, StopRequest
from pcssl.workflows.identity import FORMAT_VERSION, FREE_SETTINGS, Identity
from pcssl.workflows.run_folder import RunFolder, fresh_path

logger = logging.getLogger(__name__)

_DISK_IS_FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_LISTED_DIFFERENCES = 12


class Conduct(NamedTuple):
    """The arguments of `pcssl.pretrain` that have no say in the result."""

    out: str | Path | None
    force: bool
    resume: bool
    save_every: float | None
    tensorboard: bool
    progress: bool


class Session:
    """Attributes:
    begun: the outermost folder that has been held, which `--resume` takes.
    """

    def __init__(self, conduct: Conduct, team: Team, request: StopRequest, stack: ExitStack):
        self.conduct, self.team, self.request, self._stack = conduct, team, request, stack
        self.progress = conduct.progress and team.leads
        self.begun: Path | None = None

    def recipe(self, given: str | Path | None, overrides: Mapping[str, Any]) -> str | Path | None:
        """A resume that states nothing about the result has the run's own settings."""
        if given is not None or not self.conduct.resume or overrides.keys() - FREE_SETTINGS:
            return given
        folder = RunFolder(Path(str(self.conduct.out)).expanduser())
        if not self.team.leaders(folder.holds_run):
            return None
        return self._stack.enter_context(self.team.leaders_file(folder.config))

    def choose_folder(self, label: str, init: str | None, folds: Sequence[str] = ()) -> RunFolder:
        """The checked folder for a run that starts from the model `init`. Nothing is written."""
        out, force, resume = self.conduct[:3]
        chosen = self.team.leaders(lambda: str(fresh_path(label) if out is None else out))
        path = Path(chosen).expanduser()
        folder = RunFolder(path, tuple(RunFolder(path / name) for name in folds))
        self.team.leaders(lambda: folder.check(force, resume, init))
        return folder

    @contextmanager
    def holding(
        self, folder: RunFolder, identity: Identity, config: str, skipped: Sequence[Skipped] = ()
    ) -> Iterator[bool]:
        """Lock the folder, and begin the run or check that it can go on. Yields if it has ended."""
        self._require_alike(identity)
        with ExitStack() as stack, _naming_full_disk(folder):

            def claim() -> bool:
                stack.enter_context(folder.locked())
                return self._begin(folder, identity, config, skipped)

            finished = self.team.leaders(claim)
            self.begun = self.begun or folder.path
            yield finished

    def _begin(
        self, folder: RunFolder, identity: Identity, config: str, skipped: Sequence[Skipped]
    ) -> bool:
        # Again, as another run may have come and gone while the data was read.
        folder.check_content(self.conduct.force, self.conduct.resume)
        folder.clear_scratch()
        if self.conduct.resume and folder.has_progress:
            _require_same_run(folder, identity)
            if not folder.is_finished:
                folder.write_config(config)  # The data may have moved.
            return folder.is_finished
        folder.clear()
        folder.write_config(config)
        folder.write_identity(identity.to_json())
        folder.write_skipped(skipped)
        return False

    def _require_alike(self, identity: Identity) -> None:
        rank = self.team.rank
        leaders = Identity.from_json(self.team.leaders(identity.to_json))
        differences = identity.differences_from(leaders, "in process 0", f"in process {rank}")
        (odd,) = self.team.highest(rank if differences else 0)
        if odd:
            raise PcsslError(
                f"Process {odd} has other settings or data than process 0. Give every machine the "
                f"same command and the same data.{first_few(differences, _LISTED_DIFFERENCES)}"
            )


@contextmanager
def open_session(conduct: Conduct) -> Iterator[Session]:
    """Raises Stopped, once the state is saved, if a signal asks for it."""
    if conduct.resume and conduct.out is None:
        raise PcsslError("--resume needs the run's folder. Pass it as --out.")
    if not (conduct.save_every is None or conduct.save_every >= 0):
        raise PcsslError(f"--save-every is {conduct.save_every}. Pass minutes, 0 or more.")
    if conduct.tensorboard:
        require_extra("tensorboard", "tensorboard", "--tensorboard")
    team = launched_team()  # First, as its wait for the others would not heed a handled signal.
    with StopRequest() as request, ExitStack() as stack:
        session = Session(conduct, team, request, stack)
        if not team.leads:  # Its notices would repeat the leader's.
            notices = logging.getLogger("pcssl")
            stack.callback(notices.setLevel, notices.level)
            notices.setLevel(logging.ERROR)
        try:
            yield session
        except Stopped as stopped:
            stopped.folder = session.begun
            raise


def _require_same_run(folder: RunFolder, identity: Identity) -> None:
    start_again = "To start again, pass --out a new folder, or --force in place of --resume."
    try:
        fields = json.loads(read_text(folder.identity))
        version = fields["format_version"]
        earlier = Identity.from_json(fields) if version == FORMAT_VERSION else None
    except (PcsslError, ValueError, KeyError, TypeError) as error:
        raise PcsslError(
            f"{folder.identity} is missing or damaged, so nothing shows that this is the same "
            f"run. {start_again}"
        ) from error
    if earlier is None:
        raise PcsslError(
            f"{folder.identity} has format {version}, and this pcssl reads format "
            f"{FORMAT_VERSION}. Upgrade pcssl."
        )
    if differences := identity.differences_from(earlier, "then", "now"):
        raise PcsslError(
            f"The run in {folder.path} began with other settings or data:"
            f"{first_few(differences, _LISTED_DIFFERENCES)}\nTo go on with it, put those back; "
            f"with only --out and --resume it takes its own settings. {start_again}"
        )


@contextmanager
def _naming_full_disk(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _DISK_IS_FULL:
            raise
        raise PcsslError(
            f"Cannot write to {folder.path}: {error.strerror}. What was saved before is whole. "
            "Free some space, or move the folder, and go on with --resume."
        ) from error
