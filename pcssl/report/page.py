"""One HTML page that needs no other file, no network and no script."""

from base64 import b64encode
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure

from pcssl import __version__
from pcssl.report.style import render


class Picture(NamedTuple):
    """`name` is that of its image file, without the suffix."""

    name: str
    figure: Figure
    caption: str


class Grid(NamedTuple):
    """A table of text. With a `summary`, it is folded away under that line."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    summary: str = ""


class Section(NamedTuple):
    """One with neither tables nor pictures is left out."""

    title: str
    text: str = ""
    tables: Sequence[Grid] = ()
    pictures: Sequence[Picture] = ()


def page_html(title: str, notes: Sequence[str], sections: Sequence[Section]) -> str:
    """All text is escaped. The `notes` follow the first section."""
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["svg"] = _embedded
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    shown = [section for section in sections if section.tables or section.pictures]
    return template.render(title=title, notes=notes, sections=shown, version=__version__)


def _embedded(figure: Figure) -> str:
    """Text and lines are vectors. The resolution is that of the dots, which make up the size."""
    return b64encode(render(figure, "svg", dpi=110)).decode()
