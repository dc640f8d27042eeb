"""Finished results: one small file each, which holds no path and no point of the data."""

import json
import platform
import re
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from pcssl.errors import PcsslError
from pcssl.files import read_text, replacing
from pcssl.schema import Table
from pcssl.workflows.reproduce.job import Job, Work
from pcssl.workflows.reproduce.sources import Copy

if TYPE_CHECKING:
    import torch

FORMAT_VERSION = 1
_SUFFIX = ".result.json"


class Result(Table):
    """Attributes:
    scores: percentages, by name; `errors` are their standard errors over the scored clouds.
    seconds: of each stage that the job has: pretrain, finetune and measure.
    drawing: what a figure needs.
    """

    format_version: int = FORMAT_VERSION
    scores: dict[str, float] = Field(default_factory=dict)
    errors: dict[str, float | None] = Field(default_factory=dict)
    seconds: dict[str, float]
    hardware: str
    versions: dict[str, str]
    copies: tuple[Copy, ...]
    job: Job
    drawing: dict[str, Any] = Field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.job.result_name(self.copies)


class Results:
    """The results in a folder. They are found by what they hold, whatever their files' names."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._read: set[Path] = set()
        self._by_job: dict[str, list[Result]] = defaultdict(list)
        self.refresh()

    def refresh(self) -> None:
        """Take in what this or another process has written since."""
        for path in sorted(set(self.folder.glob(f"[!.]*{_SUFFIX}")) - self._read):
            result = _read(path)
            self._by_job[result.job.key].append(result)
            self._read.add(path)

    def find(self, work: Work) -> Result | None:
        """A result of the job, unless it is of another copy of a data set than the one at hand."""
        return next((r for r in self._by_job[work.job.key] if {*work.copies} <= {*r.copies}), None)

    def add(self, result: Result) -> None:
        fields = result.model_dump(mode="json") | {"job": result.job.to_json()}
        lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(v)}" for key, v in fields.items())
        with replacing(self.folder / f"{result.name}{_SUFFIX}") as scratch:
            scratch.write_text(f"{{\n{lines}\n}}\n")
        self.refresh()


def _read(path: Path) -> Result:
    try:
        fields = json.loads(read_text(path))
        if (version := fields["format_version"]) != FORMAT_VERSION:
            raise PcsslError(
                f"{path} has result format {version}, and this pcssl reads format "
                f"{FORMAT_VERSION}. Upgrade pcssl."
            )
        return Result.model_validate(fields)
    except (ValueError, KeyError, TypeError) as error:
        raise PcsslError(
            f"{path} is damaged, or has settings that this pcssl lacks. Restore it, or move it "
            "out of that folder to measure it again."
        ) from error


def hardware(device: "torch.device") -> str:
    import torch

    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    listing = Path("/proc/cpuinfo")
    named = listing.exists() and re.search(r"^model name\s*: (.*)", listing.read_text(), re.M)
    threads = torch.get_num_threads()
    return f"{named[1] if named else platform.machine()}, {threads} thread{'s' * (threads > 1)}"
