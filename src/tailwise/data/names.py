"""Class names: their order, and matching them between a model and new data."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from tailwise.common.errors import TailwiseError, some, unknown
from tailwise.common.progress import log

_APART = "To keep them apart, pass --exact-labels."
_NO_CLASS = {
    *("", "?", "-", "na", "nan", "none", "null", "nil", "missing", "undefined", "tbd", "todo", "notsure", "unsure"),
    *("skip", "other", "unknown", "unlabelled", "unlabeled", "unsorted"),
}


def clean(label: object) -> str:
    """A label as a class name. macOS stores accents in folder names decomposed, so they are composed here."""
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    return unicodedata.normalize("NFC", str(label))


def in_order(names: Iterable[str]) -> list[str]:
    """Distinct names in label order: by value if all are whole numbers, and otherwise as text."""
    ordered = sorted(set(names))
    return sorted(ordered, key=int) if all(re.fullmatch(r"-?[0-9]{1,18}", name) for name in ordered) else ordered


def fold(name: str) -> str:
    """Equal for names that differ only in case or spacing, and for 1 and 1.0.

    A single letter keeps its case, since "a" and "A" may well be two classes, and "1 11" is not "11 1".
    """
    spaced = " ".join(clean(name).split())
    if len(spaced) == 1:
        return spaced
    return re.sub(r"^(-?\d+)(?:\.0+|,0)$|(?<!\d) | (?!\d)", r"\1", spaced).lower()


def outline(name: str) -> str:
    """Equal for names that a reader could take for each other. Those are never merged."""
    return re.sub(
        r"[\s_./#<>-]+(?!\d)|(?<=[^\W\d_])[\s_-]+|^0+(?=\d)", "", unicodedata.normalize("NFKC", name)
    ).casefold()


def _grouped(names: Iterable[str], key: Callable[[str], str] = fold) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return groups


def look_alikes(names: Iterable[str], new: Iterable[str]) -> list[str]:
    """Each group of similar names that has one of the `new`, worded for a message."""
    added, groups = set(new), _grouped(names, outline)
    return [" and ".join(map(repr, group)) for group in groups.values() if len(group) > 1 and added & {*group}]


def doubtful(names: Iterable[str]) -> list[str]:
    """Those that usually stand for a missing label."""
    return [name for name in names if outline(name) in _NO_CLASS]


def commonest_spellings(counts: Mapping[str, int], known: Iterable[str]) -> dict[str, str]:
    """One spelling for each typed label. Where two spellings are `known` as separate classes, all stay apart."""
    result, classes = {label: label for label in counts}, _grouped(known)
    for folded, group in _grouped(sorted(counts, key=lambda label: (-counts[label], label.swapcase()))).items():
        if len(group) > 1 and len(classes[folded]) < 2:
            log.warning(f"Taking {' and '.join(map(repr, group))} to be one class, {group[0]!r}. {_APART}")
            result |= dict.fromkeys(group, group[0])
    return result


def among(names: Sequence[str], wanted: Iterable[str], *, exactly: bool = False) -> list[str]:
    """Those of `names` that are `wanted`. A name that none has exactly may differ in case and spacing."""
    spellings, found = _grouped(names), set[str]()
    for name in map(clean, wanted):
        found.update([name] if exactly or name in names else spellings[fold(name)])
    return [name for name in names if name in found]


def respell(names: Sequence[str], known: Sequence[str]) -> list[str]:
    """`names`, with any that differs from a known one only in case or spacing replaced by it.

    Spellings that `names` itself has as separate classes stay separate.
    """
    exact, spellings, own = set(known), _grouped(known), _grouped(names)
    result = []
    for name in names:
        match = [name] if name in exact or len(own[fold(name)]) > 1 else spellings.get(fold(name), [name])
        if len(match) > 1:
            raise TailwiseError(
                f"The label {name!r} could mean {' or '.join(map(repr, match))}. Rename it, or pass --exact-labels."
            )
        if match[0] != name:
            log.warning(f"Taking {name!r} to be the class {match[0]!r}. {_APART}")
        result.append(match[0])
    return result


def warn_of(classes: Sequence[str], new: Sequence[str]) -> None:
    if alike := look_alikes(classes, new):
        log.warning(f"These names look alike, and are kept as separate classes: {some(alike)}.")
    if odd := doubtful(new):
        log.warning(f"Learning {some(odd)} as classes. If they are none, pass --ignore-label for each.")


def one_of(classes: Sequence[str], typed: str) -> str:
    """The class that a user means."""
    found = among(classes, [typed])
    if len(found) != 1:
        raise unknown("class", typed, classes)
    return found[0]
