"""Class names: their order, and matching them between a model and new data."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from tailwise.errors import TailwiseError
from tailwise.progress import log


def clean(label: object) -> str:
    """A label as a class name. macOS stores accents in folder names decomposed, so they are composed here."""
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    return unicodedata.normalize("NFC", str(label))


def in_order(names: Iterable[str]) -> list[str]:
    """Distinct names in label order: by value if all are whole numbers, and otherwise as text."""
    ordered = sorted(set(names))
    return sorted(ordered, key=int) if all(re.fullmatch(r"-?[0-9]{1,18}", name) for name in ordered) else ordered


def _fold(name: str) -> str:
    return re.sub(r"[\s_]+", "", clean(name)).casefold()


def _by_spelling(names: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[_fold(name)].append(name)
    return groups


def twins(names: Iterable[str]) -> list[str]:
    """Each group of names that differ only in case or spacing, worded for a message."""
    return [" and ".join(map(repr, group)) for group in _by_spelling(names).values() if len(group) > 1]


def commonest_spellings(labels: Sequence[str]) -> dict[str, str]:
    """Each typed label's commonest spelling. Single letters stay apart, since "a" and "A" may well be two classes."""
    counts = Counter(labels)
    result = {label: label for label in counts}
    for folded, group in _by_spelling(label for label, _ in counts.most_common()).items():
        if len(group) > 1 and len(folded) > 1:
            log.warning(f"Taking {' and '.join(map(repr, group))} to be one class, {group[0]!r}.")
            result |= dict.fromkeys(group, group[0])
    return result


def among(names: Iterable[str], wanted: Iterable[str]) -> list[str]:
    """Those of `names` that are `wanted`, whatever their case and spacing."""
    folded = set(map(_fold, wanted))
    return [name for name in names if _fold(name) in folded]


def respell(names: Sequence[str], known: Sequence[str]) -> list[str]:
    """`names`, with any that differs from a known one only in case or spacing replaced by it."""
    exact, spellings = set(known), _by_spelling(known)
    result = []
    for name in names:
        match = [name] if name in exact else spellings.get(_fold(name), [name])
        if len(match) > 1:
            raise TailwiseError(f"The label {name!r} could mean {' or '.join(map(repr, match))}; rename it.")
        if match[0] != name:
            log.warning(f"Taking {name!r} to be the class {match[0]!r}: they differ only in case or spacing.")
        result.append(match[0])
    return result
