"""From runs to one HTML page, and its figures as image files."""

import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from pcssl.data import DataOptions
from pcssl.data.catalog import SPLITS
from pcssl.errors import PcsslError
from pcssl.files import prepare_output, replacing

IMAGE_FORMATS = ("png", "svg", "pdf")
FEWEST_CLOUDS, MOST_CLOUDS = 10, 20_000
_FIGURE_FILE = re.compile(r"(loss|progress|(tsne|confusion|neighbors|segments)-\d+)\.(png|svg|pdf)")


class ReportResult(NamedTuple):
    """`notes` say which pictures a run lacks, and why."""

    path: Path
    figures: list[Path]
    runs: list[str]
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        figures = [str(figure) for figure in self.figures]
        return {"file": str(self.path), "figures": figures, "runs": self.runs, "notes": self.notes}


def write_report(
    runs: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    *,
    data: str | Path | None = None,
    options: DataOptions | None = None,
    split: str | None = None,
    clouds: int = 1000,
    image_format: str = "png",
    device: str = "auto",
    force: bool = False,
) -> ReportResult:
    """Set runs side by side on one page, as `pcssl report` does. docs/report.md describes it.

    Args:
        runs: run folders, finished or not, or model files.
        out: NAME.html, whose figures go to NAME-figures/. By default a new report.html here.
        data: what the pictures show; by default each run's own data.
        options: how to read it. What they leave open follows the run.
        split: train, validation or test. By default an encoder is shown on training clouds, and a
            model with a head on those that it was scored on.
        clouds: the most that are embedded for each run.
        image_format: of the figures' files: png, svg or pdf.
        device: auto, cpu, cuda or cuda:N.
        force: replace an earlier report and its figures.

    Raises:
        PcsslError: if a run cannot be read, or `data` fits no run. A run whose own data is gone
            only loses its pictures.
    """
    _check_choices(split, clouds, image_format)
    page, folder = _places(out, force)

    # Imported late, so that the mistakes above are reported without the wait for torch.
    from pcssl.model.placement import choose_device
    from pcssl.report.page import page_html
    from pcssl.report.style import save_figure
    from pcssl.workflows.report.clouds import Wanted
    from pcssl.workflows.report.gallery import Gallery
    from pcssl.workflows.report.history import history_sections
    from pcssl.workflows.report.runs import read_runs
    from pcssl.workflows.report.tables import class_tables, runs_section, settings_section

    found = read_runs([runs] if isinstance(runs, str | Path) else runs)
    wanted = Wanted(data, options or DataOptions(), split, clouds)
    gallery = Gallery(wanted, str(choose_device(device)))
    for number, run in enumerate(found, start=1):
        gallery.add(run, number)
    was_asked = data or split or wanted.options != DataOptions()
    if was_asked and 0 < len(gallery.failures) == sum(run.model is not None for run in found):
        raise gallery.failures[0]
    sections = [
        runs_section(found),
        *history_sections(found),
        *gallery.sections(list(class_tables(found))),
        settings_section(found),
    ]
    names = [run.name for run in found]
    title = ", ".join(names) if len(names) <= 4 else f"{len(names)} runs"
    html = page_html(f"Report on {title}", gallery.notes, sections)

    figures = {folder / f"{p.name}.{image_format}": p.figure for s in sections for p in s.pictures}
    for path, figure in figures.items():
        save_figure(figure, path)
    with replacing(page) as scratch:
        scratch.write_text(html, encoding="utf-8")
    for stale in set(folder.glob("*")) - figures.keys():
        if _FIGURE_FILE.fullmatch(stale.name):
            stale.unlink()
    return ReportResult(page, list(figures), names, gallery.notes)


def _check_choices(split: str | None, clouds: int, image_format: str) -> None:
    if split not in (None, *SPLITS):
        raise PcsslError(f"Unknown split '{split}'. Use {', '.join(SPLITS)}.")
    if not FEWEST_CLOUDS <= clouds <= MOST_CLOUDS:
        raise PcsslError(
            f"--clouds is {clouds:,}. Pass a number from {FEWEST_CLOUDS} to {MOST_CLOUDS:,}."
        )
    if image_format not in IMAGE_FORMATS:
        raise PcsslError(f"Unknown image format '{image_format}'. Use {', '.join(IMAGE_FORMATS)}.")


def _places(out: str | Path | None, force: bool) -> tuple[Path, Path]:
    """The page, and the folder of its figures."""

    def figures_of(page: Path) -> Path:
        return page.with_name(f"{page.stem}-figures")

    fresh = (Path(f"report{'' if n == 1 else f'-{n}'}.html") for n in count(1))
    out = out or next(page for page in fresh if not (page.exists() or figures_of(page).exists()))
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise PcsslError(f"--out {out} should end in .html, as it is the page itself.")
    page = prepare_output(out, force)
    folder = figures_of(page)
    if folder.is_file():
        raise PcsslError(f"{folder} is a file, where the figures would go. Pass another --out.")
    if not force and any(folder.glob("*")):
        raise PcsslError(
            f"{folder} already exists. Pass --out a new file, or --force to replace its figures."
        )
    return page, folder
