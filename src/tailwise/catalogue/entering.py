"""Entering the images that arrive among the samples. Each picture is learnt once, under one label."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tailwise.catalogue import columns, copies
from tailwise.catalogue.columns import NO_NAMES
from tailwise.catalogue.samples import IN_CONFLICT, LEARNT, MARKS, Samples
from tailwise.common import arrays
from tailwise.common.progress import log

_CHANGING = ("role", "slot", "groups", "former_labels", "is_confirmed", "is_adapted", "is_sampled")


class Entered(NamedTuple):
    samples: Samples
    is_new: np.ndarray  # a mask of the rows that are to be learnt now
    earlier: np.ndarray  # each one's row among the old samples, or -1
    corrected: int  # how many known images have got another label


def enter(new: Samples, old: Samples | None, phase: int, *, keep_copies: bool = False, refill: bool = False) -> Entered:
    """With `refill`, a known image for which the memory had no room is stored again."""
    both = new.marked(phase=phase) if old is None else old.with_files_of(new).joined(new.marked(phase=phase))
    first = len(both) - len(new)
    settling = _Settling(both, first, refill)
    if not keep_copies:
        for rows in arrays.rows_by_number(copies.same(both.table), 2):
            settling.settle(rows.tolist())
        settling.tell()
    both = replace(both, table=both.table.with_(**settling.columns))
    if (renewed := np.flatnonzero(settling.renewed >= 0)).size:
        both = both.marked(renewed, **{name: both[name][settling.renewed[renewed]] for name in MARKS[1:]})
    classes = both.select(settling.is_kept).learnt_classes()
    rows = np.flatnonzero(settling.is_kept & both.rows_of(classes))
    kept = replace(both, classes=classes).select(rows)
    kept = copies.numbered(kept.marked(name=unique(kept["name"])))
    return Entered(kept, (rows >= first) & kept.is_learnt, settling.earlier[rows], len(settling.corrected))


class _Settling:
    """Decides, for each picture that occurs more than once, which rows stay. Those from `first` on have just come."""

    def __init__(self, both: Samples, first: int, refill: bool) -> None:
        self._both, self._first, self._refill = both, first, refill
        self.columns = {name: np.array(both[name]) for name in (*_CHANGING, "content")}
        self.is_kept = np.ones(len(both), dtype=bool)
        self.earlier = np.where(np.arange(len(both)) < first, np.arange(len(both)), -1)
        self.renewed = np.full(len(both), -1)  # the row that has a fuller fingerprint of the same image
        self._repeated, self._known, self.corrected, self._conflicts = 0, 0, list[str](), list[str]()

    def settle(self, rows: list[int]) -> None:
        own, labels, names = self.columns, self._both.label_names, self._both["name"]
        earlier, arrived = [row for row in rows if row < self._first], [row for row in rows if row >= self._first]
        if not arrived:
            return
        by_label = {labels[row]: row for row in reversed(arrived)}
        settled = [row for row in earlier if own["role"][row] != IN_CONFLICT]
        self.is_kept[rows], self._repeated = False, self._repeated + len(arrived) - len(by_label)
        for name in ("groups", "former_labels"):
            if own[name][rows].any():
                own[name][rows] = NO_NAMES.union(*own[name][rows])
        for name in ("is_adapted", "is_sampled"):
            own[name][rows] = own[name][rows].any()
        if len(by_label) > 1:  # what was known stays, and the rest waits for a correction
            waiting = [row for label, row in by_label.items() if label not in labels[settled]]
            kept, own["role"][waiting], own["is_confirmed"][waiting] = settled + waiting, IN_CONFLICT, False
            self._conflicts.append(" and ".join(f"{names[row]} ({label})" for label, row in sorted(by_label.items())))
        elif kept := [row for row in settled if labels[row] in by_label]:
            self._known += 1
            own["is_confirmed"][kept] |= own["is_confirmed"][arrived].any()
            if self._refill and own["slot"][kept[0]] < 0:
                own["slot"][kept[0]] = own["slot"][arrived[0]]
            if not self._both["whole"][kept[0]]:
                self.renewed[kept] = arrived[0]
        else:
            kept = arrived[:1]
            if earlier:  # it keeps its id, even if this is another file of it
                own["content"][kept], own["is_confirmed"][kept] = own["content"][earlier[0]], True
                self.earlier[kept] = earlier[0]
                self.corrected.append(f"{names[earlier[0]]} to {labels[arrived[0]]}")
        self.is_kept[kept] = True
        if lost := set(labels[earlier]) - set(labels[kept]):
            own["former_labels"][kept] = (own["former_labels"][kept[0]] | lost) - set(labels[kept])

    def tell(self) -> None:
        if self._repeated:
            log.info(f"{self._repeated:,} images are exact copies of others, and are learnt once.")
        if self._known:
            log.info(f"The model knows {self._known:,} of the images already, and does not count them again.")
        if self.corrected:
            log.info(f"Correcting the labels of {len(self.corrected):,} known images, such as {self.corrected[0]}.")
        if self._conflicts:
            log.warning(
                f"{len(self._conflicts):,} images come under two labels, such as {self._conflicts[0]}. Those labels "
                "are not learnt; `tailwise review` lists them."
            )


def unique(names: np.ndarray) -> np.ndarray:
    """So that a row of a review names one image."""
    taken, result = dict[str, int](), []
    for name in names.tolist():
        unique = name
        while name and unique in taken:
            taken[name] += 1
            unique = f"{name} ({taken[name]})"
        taken.setdefault(unique, 1)
        result.append(unique)
    return columns.objects(result)


def without(samples: Samples, is_gone: np.ndarray) -> tuple[Samples, np.ndarray, np.ndarray]:
    """What is left once those rows are gone; a mask of its rows; and one of the images of which no row is left.

    A picture whose labels no longer differ, as after a merge or a drop, is learnt like any other.
    """
    roles, former, is_left, is_lost = np.array(samples["role"]), np.array(samples["former_labels"]), ~is_gone, is_gone
    if (roles == IN_CONFLICT).any():
        numbers = copies.same(samples.table)
        involved = np.flatnonzero(np.isin(numbers, numbers[roles == IN_CONFLICT]))
        is_lost = is_gone & ~np.isin(numbers, numbers[involved][is_left[involved]])
        for rows in (involved[part] for part in arrays.rows_by_number(numbers[involved])):
            if not len(left := rows[is_left[rows]]):
                continue
            former[left] = NO_NAMES.union(*former[rows], *samples["label_set"][rows[is_gone[rows]]])
            if len(set(samples.labels[left])) == 1 and samples.labels[left[0]] >= 0:
                is_left[left[1:]], roles[left[0]] = False, LEARNT if roles[left[0]] == IN_CONFLICT else roles[left[0]]
    samples = samples.marked(role=roles, former_labels=former)
    classes = samples.select(is_left).learnt_classes()
    is_left &= samples.rows_of(classes)
    kept = replace(samples, classes=classes)
    return copies.numbered(kept if is_left.all() else kept.select(is_left).marked(picture=-1)), is_left, is_lost


def measured(new: Samples, old: Samples | None, phase: int) -> Samples:
    """Images that are only scored: the `new`, and those of the `old` that are stored and have not come again."""
    new = new.marked(phase=phase)
    if old is not None and len(old := old.select(old.is_stored & ~copies.are_among(old.table, new.table))):
        new = new.joined(old)
    return copies.numbered(new)
