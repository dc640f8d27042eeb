"""The one error that users are meant to read."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class PcsslError(Exception):
    """A mistake that the user can mend. The message gives the cause and the cure."""


def nearest_hint(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the choice nearest to `word`, or "" if none is near."""
    matches = get_close_matches(word.lower(), list(choices), n=1)
    return f" Did you mean '{matches[0]}'?" if matches else ""


def first_few(items: Sequence[object], shown: int = 5) -> str:
    """The start of a list, to end a message with: one indented line for each item."""
    lines = [printable(str(item)) for item in items[:shown]]
    lines += [f"and {len(items) - shown:,} more"] * (len(items) > shown)
    return "".join(f"\n  {line}" for line in lines)


def printable(text: str) -> str:
    """A user's text with escapes for what a terminal would act on or could not show."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
