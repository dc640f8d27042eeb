"""Settings: their TOML data, their layering and their validation. Nothing here imports torch."""

from pathlib import Path

PUBLISHED = Path(__file__).parent / "published"
DEFAULTS = Path(__file__).parent / "defaults"
TASKS = ("classify", "partseg", "semseg")


def recipe_names(task: str = "") -> tuple[str, ...]:
    """The recipes that come with pcssl: for pre-training, or for one of the TASKS."""
    return tuple(sorted(path.stem for path in (PUBLISHED / task).glob("*.toml")))
