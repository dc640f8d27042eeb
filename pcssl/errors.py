"""The one error that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches


class PcsslError(Exception):
    """A mistake that the user can mend. The message gives the cause and the cure."""


def nearest_hint(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the choice nearest to `word`, or "" if none is near."""
    matches = get_close_matches(word.lower(), list(choices), n=1)
    return f" Did you mean '{matches[0]}'?" if matches else ""
