"""The one exception that users see, and helpers that word its messages."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class TailwiseError(Exception):
    """A problem that the user can fix. The message is one line and names the cause."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> TailwiseError:
    """The error for a name that is not among `choices`, with the nearest one if any is close."""
    choices = list(choices)
    nearest = get_close_matches(name, choices, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {some(choices, 25)}."
    return TailwiseError(f"Unknown {kind} {name!r}. {hint}")


def choose(kind: str, name: str, choices: Iterable[str]) -> str:
    """The choice that `name` spells, whatever its letter case and with `_` for `-`."""
    choices = list(choices)
    spelt = name.strip().lower().replace("_", "-")
    if spelt not in choices:
        raise unknown(kind, spelt, choices)
    return spelt


def some(names: Sequence[str], most: int = 5) -> str:
    """A list for a message, cut short if it is long."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
