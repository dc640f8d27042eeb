"""Where the data sets that a table names are, and which copy of each it is."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pcssl.data import DEMO, DataOptions, DataSet, open_data
from pcssl.data.catalog import TEST, TRAIN
from pcssl.data.mirrors import DOWNLOADS, downloaded
from pcssl.errors import PcsslError
from pcssl.recipes.comparison import DataEntry
from pcssl.schema import Table
from pcssl.workflows.provenance import fingerprint


class Copy(Table):
    """One split as it was read. Pre-training's is without labels, which change no weight."""

    data: str
    split: str
    labelled: bool
    clouds: int
    points: int
    fingerprint: str


@dataclass(frozen=True)
class Source:
    """`name` is all that a result keeps of it. `path` is None if it was not found."""

    name: str
    sought: str
    path: str | None
    options: DataOptions

    @property
    def cure(self) -> str:
        """How to get a set that is missing."""
        own = f"--data {self.name}=PATH"
        if self.sought not in DOWNLOADS:
            return f"Pass {own}."
        _, archive, terms = DOWNLOADS[self.sought]
        if archive is None:
            return f"Ask for it at {terms}, and pass {own}."
        accept = f"Accept its terms at {terms} and run" if terms else "Run"
        command = f"pcssl data download {self.sought}{' --accept-terms' * bool(terms)}"
        return f"{accept} `{command}`, or pass {own}."


class Sources:
    """Opens and hashes each data set once. With `places` None, none is looked for.

    A place is NAME=PATH, or a folder that holds data sets under their names.
    """

    def __init__(self, places: Sequence[str | Path] | None) -> None:
        self._looks = places is not None
        self._roots: list[Path] = []
        self.named: dict[str, str] = {}
        self.asked: set[str] = set()
        for place in map(str, places or ()):
            name, equals, path = place.partition("=")
            if equals and not Path(place).exists():
                self.named[name] = path if path == DEMO else str(_existing(path))
            else:
                self._roots.append(_existing(place))
        self._opened: dict[Source, DataSet] = {}
        self._copies: dict[tuple[Source, str, bool], Copy] = {}

    def find(self, name: str, entries: Mapping[str, DataEntry]) -> Source:
        entry = entries.get(name, DataEntry())
        sought = entry.path or name
        self.asked |= {name, sought}
        options = DataOptions(**entry.model_dump(include=set(DataOptions.model_fields)))
        path = self.named.get(name) or self.named.get(sought) or self._locate(sought)
        return Source(Path(name).name, sought, path, options)

    def _locate(self, sought: str) -> str | None:
        if not self._looks or sought == DEMO:
            return DEMO if self._looks else None
        archive = DOWNLOADS[sought].archive if sought in DOWNLOADS else None
        names = [sought, archive.file.partition(".")[0], archive.file] if archive else [sought]
        paths = [root for root in self._roots if root.name in names]
        paths += [root / Path(n).expanduser() for root in (*self._roots, Path.cwd()) for n in names]
        if archive:
            with suppress(PcsslError):
                paths.append(downloaded(sought))
        return next((str(path) for path in paths if path.exists()), None)

    def open(self, source: Source) -> DataSet:
        if source not in self._opened:
            self._opened[source] = open_data(str(source.path), source.options)
        return self._opened[source]

    def copies(self, source: Source, scored: str | None) -> list[Copy]:
        """What is read to score on the split `scored`, or with None to pre-train."""
        if scored is None:
            return [self._copy(source, TRAIN, labelled=False)]
        splits = [s for s in self.open(source).splits if s != TEST or scored == TEST]
        return [self._copy(source, split, labelled=True) for split in splits]

    def _copy(self, source: Source, split: str, labelled: bool) -> Copy:
        if (key := (source, split, labelled)) not in self._copies:
            clouds = self.open(source).read(split, labelled)
            if not labelled:
                inputs = {name: clouds.point_fields[name] for name in clouds.features}
                clouds = replace(clouds, labels=None, point_fields=inputs)
            self._copies[key] = Copy(
                data=source.name,
                split=split,
                labelled=labelled,
                clouds=len(clouds),
                points=clouds.points,
                fingerprint=fingerprint(clouds),
            )
        return self._copies[key]


def _existing(place: str) -> Path:
    path = Path(place).expanduser().absolute()
    if not (place and path.exists()):
        raise PcsslError(
            f"The data path '{place}' does not exist. Pass --data a folder that holds the data "
            "sets under their names, or NAME=PATH."
        )
    return path
