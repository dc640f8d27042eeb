"""Settings: their TOML data, their layering and their validation. Nothing here imports torch."""

from pathlib import Path

PUBLISHED = Path(__file__).parent / "published"
DEFAULTS = Path(__file__).parent / "defaults"


def recipe_names() -> tuple[str, ...]:
    """The recipes that come with pcssl."""
    return tuple(sorted(path.stem for path in PUBLISHED.glob("*.toml")))
