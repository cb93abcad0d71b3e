"""Refusing a new class whose name is probably a slip of the hand."""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches

from tailwise.common.errors import TailwiseError
from tailwise.data import names

MANY = 20  # so many new photos under one name are no slip
_STRAY, _LONG = 3, 6
_MARK = r"\d+|(?<![^\W_])(?:[^\W_]|[ivx]+)(?![^\W_])"  # a number, a lone letter or a Roman numeral
_OPPOSING = ("un", "no", "in", "im", "ab", "de", "micro", "macro", "hypo", "hyper", "inter", "intra", "fe", "")


def edits(first: str, second: str) -> int:
    """How many letters must be added, left out, replaced or swapped with a neighbour."""
    before, above = list[int](), list(range(len(second) + 1))
    for i, letter in enumerate(first, 1):
        row = [i]
        for j, other in enumerate(second, 1):
            swapped = (
                [before[j - 2] + 1] if i > 1 and j > 1 and (first[i - 2], letter) == (other, second[j - 2]) else []
            )
            row.append(min(above[j] + 1, row[-1] + 1, above[j - 1] + (letter != other), *swapped))
        before, above = above, row
    return above[-1]


def _stems(name: str) -> set[str]:
    return {name.removeprefix(prefix) for prefix in _OPPOSING}


def is_slip(typed: str, meant: str) -> bool:
    """Names that differ in a number or a lone letter are codes, and opposites and short words are close by nature."""
    if names.fold(typed) == names.fold(meant):  # those are kept apart only on purpose
        return False
    typed, meant = typed.casefold(), meant.casefold()
    longest = max(len(typed), len(meant))
    if names.outline(typed) == names.outline(meant):
        return longest > 1
    allowed = 1 if longest < 9 else 2
    if longest < 4 or abs(len(typed) - len(meant)) > allowed or len(set(typed) ^ set(meant)) > 2 * allowed:
        return False
    ours, theirs = (re.findall(_MARK, name) for name in (typed, meant))
    if (ours and theirs and ours != theirs) or _stems(typed) & _stems(meant):
        return False
    is_other_word = longest == 4 and len(typed) == len(meant) and sorted(typed) != sorted(meant)  # boat and coat
    return not is_other_word and edits(typed, meant) <= allowed


def likely(typed: str, among: Iterable[str]) -> str | None:
    """The name that `typed` is a slip for, if any."""
    return min((name for name in among if is_slip(typed, name)), key=lambda name: edits(typed, name), default=None)


def check_names(counts: Mapping[str, int], known: Collection[str], allowed: Collection[str]) -> None:
    """`counts` are the images that arrive under each name. The user has vouched for the `allowed` ones."""
    new = [name for name in counts if name not in known]
    for name in set(allowed) - set(known):
        if not names.among(new, [name]):
            raise TailwiseError(f"--new-class names {name!r}, but nothing arrives under that name.")
    large = [name for name in new if counts[name] >= MANY]
    for name in new:
        if counts[name] < MANY and not names.among([name], allowed) and (meant := likely(name, [*known, *large])):
            raise _refusal(f"{name!r} would be a new class. Did you mean {meant!r}?", name)


def check_first(counts: Mapping[str, int], allowed: Collection[str]) -> None:
    """In a new model every name is new, so only a long one with a photo or two is doubted, beside a large class."""
    large = [name for name, count in counts.items() if count >= MANY]
    doubted = {name: count for name, count in counts.items() if count <= _STRAY and len(name) >= _LONG}
    check_names(doubted, large, [name for name in allowed if not names.among(list(counts.keys() - doubted), [name])])


def check_corrections(brought: Iterable[str], known: Collection[str], allowed: Collection[str]) -> None:
    """`brought` are new names that no new image has, only images that the model knows."""
    for name in brought:
        if not names.among([name], allowed):
            meant = likely(name, known) or next(iter(get_close_matches(name, known, n=1)), None)
            hint = f" Did you mean {meant!r}?" if meant else ""
            raise _refusal(f"{name!r} would be a new class, of corrected labels alone.{hint}", name)


def _refusal(reason: str, name: str) -> TailwiseError:
    return TailwiseError(f"{reason} Correct the name or, if it is meant, pass --new-class {shlex.quote(name)}.")
