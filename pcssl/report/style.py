"""What all figures share: colours that the colour-blind tell apart, users' names, and saving."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import matplotlib.style
from matplotlib.figure import Figure

from pcssl.errors import printable
from pcssl.files import replacing

# Okabe and Ito's, without the yellow that fades on white.
RUN_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
# Paul Tol's muted scheme and black, then a grey and three of his vibrant one.
CLASS_COLORS = (
    *("#332288", "#CC6677", "#DDCC77", "#117733", "#88CCEE", "#882255", "#44AA99", "#999933"),
    *("#AA4499", "#000000", "#EE7733", "#0077BB", "#777777", "#33BBEE"),
)
NEUTRAL, WRONG = "#C8C8C8", "#CC3311"

_STYLE = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.hspace": 0.06,
    "legend.frameon": False,
    # The viewer then draws the names, in scripts that matplotlib's font lacks too.
    "svg.fonttype": "none",
    "svg.hashsalt": "pcssl",
}


@contextmanager
def house_style() -> Iterator[None]:
    """Keeps the user's matplotlibrc out. It also decorates functions."""
    with matplotlib.style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def as_text(name: str, longest: int = 28) -> str:
    """A user's name for a figure: without its middle if it is long, and never a formula."""
    name = printable(name)
    if len(name) > longest:
        start = (longest - 1) // 3
        name = f"{name[:start]}…{name[start + 1 - longest :]}"
    # A legend leaves out a label that starts with an underscore.
    return "\u200b" * name.startswith("_") + name.replace("$", r"\$")


@house_style()
def render(figure: Figure, image_format: str, dpi: int = 150) -> bytes:
    """The figure as a file's bytes: png, svg, pdf and so on."""
    image = BytesIO()
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(image_format)
    figure.savefig(image, format=image_format, dpi=dpi, metadata=undated)
    # The layout is found once, however often the figure is saved.
    figure.set_layout_engine("none")
    return image.getvalue()


def save_figure(figure: Figure, path: Path) -> None:
    """Write the format that the suffix names, whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        scratch.write_bytes(render(figure, path.suffix[1:].lower()))
