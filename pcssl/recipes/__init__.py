"""Settings: their TOML data, their layering and their validation. Nothing here imports torch."""

from pathlib import Path

PUBLISHED = Path(__file__).parent / "published"
DEFAULTS = Path(__file__).parent / "defaults"
COMPARISONS = Path(__file__).parent / "comparisons"
TASKS = ("classify", "partseg", "semseg")


def recipe_names(task: str = "") -> tuple[str, ...]:
    """The recipes that come with pcssl: for pre-training, or for one of the TASKS."""
    return tuple(sorted(path.stem for path in (PUBLISHED / task).glob("*.toml")))


def table_names() -> tuple[str, ...]:
    """The tables and figures that come with `pcssl reproduce`."""
    return tuple(sorted(path.stem for path in COMPARISONS.glob("*.toml")))
