"""Reading data through the decisions. Folders go stale and decisions do not, so what is no news is passed over."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tailwise.catalogue import columns, copies
from tailwise.catalogue.columns import NO_NAMES, Names
from tailwise.catalogue.decisions import Decisions, Meaning
from tailwise.catalogue.samples import Samples
from tailwise.common.errors import some
from tailwise.common.progress import log


class Heeded(NamedTuple):
    samples: Samples  # those that are to be entered, under today's names
    decisions: Decisions  # without the bars on those
    forgotten: Samples  # those that came although they are to be forgotten


def heeded(arriving: Samples, known: Samples, decisions: Decisions, *, has_todays_names: bool = False) -> Heeded:
    """A name that once meant another class is read as the known images under it show, unless it `has_todays_names`."""
    meanings = {
        name: own[:1] if has_todays_names else own
        for name, own in decisions.meanings.items()
        if name in arriving.classes
    }
    bars, names = decisions.bars(arriving), arriving.label_names
    barred = {row: [decisions.barred[digest] for digest in digests] for row, digests in bars.items()}
    is_forgotten = np.isin(np.arange(len(arriving)), [row for row, each in barred.items() if NO_NAMES in each])
    dropped_as = {row: NO_NAMES.union(*each) for row, each in barred.items() if not is_forgotten[row]}
    now, before = _histories(arriving, known) if meanings or known["former_labels"].any() else ({}, {})
    had = {row: now[row] | before[row] for row in now} | dropped_as
    chosen = _chosen(meanings, names, had)

    labels, former = names.copy(), np.array(arriving["former_labels"])
    is_dropped, is_stale = np.zeros((2, len(arriving)), dtype=bool)
    for name, meaning in chosen.items():
        labels[names == name], is_dropped[names == name] = meaning
    for row, own in had.items():
        met = [meaning.name for meaning in meanings.get(names[row], [Meaning(names[row])]) if meaning.name in own]
        if row in dropped_as:
            is_dropped[row], former[row] = is_dropped[row] or bool(met), own
        elif current := [name for name in met if name in now[row]]:
            labels[row], is_dropped[row] = current[0], False
        elif met:
            is_stale[row], is_dropped[row] = True, False
    is_dropped &= ~is_forgotten
    is_kept = ~(is_forgotten | is_dropped | is_stale)
    _tell(arriving, is_forgotten, is_dropped, is_stale, is_kept & (labels != names), labels)

    arrived = set(labels[is_kept])
    classes = [*(chosen.get(name, Meaning(name)).name for name in arriving.classes), *sorted(arrived)]
    kept = arriving.marked(label_set=columns.sets_of(labels), former_labels=former).select(is_kept)
    kept = replace(kept, classes=tuple(name for name in dict.fromkeys(classes) if name in arrived))
    lifted = (digest for row, digests in bars.items() if is_kept[row] for digest in digests)
    return Heeded(kept, decisions.lifting(lifted), arriving.select(is_forgotten))


def unheeded(arriving: Samples, decisions: Decisions) -> Heeded:
    """For --relearn: all of them as they come."""
    lifted = (digest for digests in decisions.bars(arriving).values() for digest in digests)
    return Heeded(arriving, decisions.lifting(lifted), arriving.select(slice(0)))


def _histories(arriving: Samples, known: Samples) -> tuple[dict[int, Names], dict[int, Names]]:
    """For each arriving row that is known: the labels that it has, and those that it has had."""
    ours, theirs = copies.twins(arriving.table, known.table)
    now, before = defaultdict[int, Names](frozenset), defaultdict[int, Names](frozenset)
    rows = np.isin(theirs, ours)
    for number, labels, former in zip(
        theirs[rows].tolist(), known["label_set"][rows], known["former_labels"][rows], strict=True
    ):
        now[number] = now[number] | labels if number in now else labels
        before[number] = before[number] | former if number in before else former
    met = [(row, number) for row, number in enumerate(ours.tolist()) if number in now]
    return {row: now[number] for row, number in met}, {row: before[number] for row, number in met}


def _chosen(
    meanings: Mapping[str, Sequence[Meaning]], names: np.ndarray, had: Mapping[int, Names]
) -> dict[str, Meaning]:
    """Of each name's meanings, the one that most of the known images under it have or have had."""
    votes = Counter((names[row], label) for row, labels in had.items() if names[row] in meanings for label in labels)
    return {name: max(own, key=lambda meaning: votes[name, meaning.name]) for name, own in meanings.items()}


def _tell(
    arriving: Samples,
    is_forgotten: np.ndarray,
    is_dropped: np.ndarray,
    is_stale: np.ndarray,
    is_renamed: np.ndarray,
    labels: np.ndarray,
) -> None:
    names, passed = arriving.label_names, []
    if is_forgotten.any():
        passed.append(f"{is_forgotten.sum():,} that you had it forget")
    if is_dropped.any():
        passed.append(f"{is_dropped.sum():,} of classes that you dropped ({some(sorted(set(names[is_dropped])))})")
    if is_stale.any():
        first = np.flatnonzero(is_stale)[0]
        example = f"{arriving['name'][first]} as {names[first]}"
        passed.append(f"{is_stale.sum():,} under a label that you have corrected, such as {example}")
    if passed:
        log.warning(f"Passing over images: {'; '.join(passed)}. To take them as they come, pass --relearn.")
    for (old, new), count in Counter(zip(names[is_renamed], labels[is_renamed], strict=True)).items():
        log.warning(f"Taking {count:,} images labelled {old!r} to be {new!r}, as you renamed that class.")
