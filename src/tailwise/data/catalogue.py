"""The catalogue: a row for each image that a model knows, and the pixels or embeddings that it has kept."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tailwise.data.examples import Examples
from tailwise.data.fingerprints import FINGERPRINT

LEARNT, HELD_OUT, IN_CONFLICT = range(3)  # only the first counts towards a class; the last came under two labels
GROUPS_JOIN = "\x1f"
ENTRY = np.dtype(
    [
        *((name, FINGERPRINT[name]) for name in FINGERPRINT.names or ()),  # empty in rows from format 1
        ("name", "O"),  # relative to the data that it came with, and unique
        ("label", "O"),
        ("group", "O"),  # several, if copies of it came in several, are joined by GROUPS_JOIN
        ("phase", "i4"),  # counted from 1
        ("status", "u1"),
        ("adapted", "?"),  # whether the encoder's adapters learnt from it
        ("sampled", "?"),  # whether it was kept from them by chance alone, so that they may have learnt its look-alikes
        ("slot", "i8"),  # its row in the store, or -1 if nothing is kept of it
    ]
)


def blank_entries(labels: Sequence[str] | np.ndarray) -> np.ndarray:
    entries = np.zeros(len(labels), dtype=ENTRY)
    entries["label"], entries["name"], entries["group"], entries["slot"] = labels, "", "", -1
    return entries


@dataclass(frozen=True)
class Catalogue:
    classes: tuple[str, ...]
    entries: np.ndarray
    store: Examples  # only its kind and its stores count

    @classmethod
    def of(cls, examples: Examples, fingerprints: np.ndarray, names: Sequence[str], groups: Sequence[str]) -> Self:
        entries = blank_entries(np.array(examples.classes, dtype=object)[examples.labels])
        for field in FINGERPRINT.names or ():
            entries[field] = fingerprints[field]
        entries["name"], entries["group"], entries["slot"] = names, groups, examples.rows
        return cls(examples.classes, entries, examples)

    def __len__(self) -> int:
        return len(self.entries)

    @cached_property
    def labels(self) -> np.ndarray:
        """Positions in `classes`, or -1."""
        position = {name: label for label, name in enumerate(self.classes)}
        return np.array([position.get(name, -1) for name in self.entries["label"]], dtype=np.int64)

    @property
    def is_learnt(self) -> np.ndarray:
        return self.entries["status"] == LEARNT

    @property
    def is_stored(self) -> np.ndarray:
        return self.entries["slot"] >= 0

    @cached_property
    def counts(self) -> np.ndarray:
        """How many images each class has been trained on."""
        return np.bincount(self.labels[self.is_learnt], minlength=len(self.classes))

    @property
    def sizes(self) -> dict[str, int]:
        """How many rows each class has, learnt or not."""
        counts = np.bincount(self.labels[self.labels >= 0], minlength=len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    def memberships(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows, and a group that each is in."""
        pairs = [
            (row, name) for row, text in enumerate(self.entries["group"]) if text for name in text.split(GROUPS_JOIN)
        ]
        return np.array([row for row, _ in pairs], dtype=np.int64), np.array([name for _, name in pairs], dtype=object)

    def in_groups(self, groups: Iterable[str]) -> np.ndarray:
        (rows, names), wanted = self.memberships(), set(groups)
        return np.isin(np.arange(len(self)), rows[[name in wanted for name in names]] if len(rows) else [])

    @property
    def is_known_to_adapters(self) -> np.ndarray:
        """The rows that adapters learnt from, and the others of their groups. Those would flatter any score."""
        adapted = self.entries["adapted"]
        return adapted | self.in_groups(self.select(adapted).memberships()[1]) if adapted.any() else adapted

    def examples(self, chosen: np.ndarray | bool = True) -> Examples:
        """Those of the `chosen` rows, a mask, that are stored. Their `rows` are their slots."""
        rows = np.flatnonzero(chosen & self.is_stored & (self.labels >= 0))
        return replace(self.store, classes=self.classes, labels=self.labels[rows], rows=self.entries["slot"][rows])

    @property
    def memory(self) -> Examples:
        return self.examples(self.is_learnt)

    def select(self, rows: np.ndarray) -> Self:
        return replace(self, entries=self.entries[rows])

    def marked(self, rows: np.ndarray | slice, **values: object) -> Self:
        entries = self.entries.copy()
        for field, value in values.items():
            entries[field][rows] = value
        return replace(self, entries=entries)

    def with_classes(self, classes: Iterable[str]) -> Self:
        """The rows of the named classes only."""
        whole = replace(self, classes=tuple(classes))
        return whole.select(whole.labels >= 0)

    def without_empty_classes(self) -> Self:
        """Rows in conflict stay, since a correction may yet settle them."""
        kept = replace(self, classes=tuple(name for name, n in zip(self.classes, self.counts, strict=True) if n))
        return kept.select((kept.labels >= 0) | (kept.entries["status"] == IN_CONFLICT))

    def renamed(self, names: Mapping[str, str]) -> Self:
        labels = [names.get(label, label) for label in self.entries["label"]]
        classes = tuple(dict.fromkeys(names.get(name, name) for name in self.classes))
        return replace(self.marked(slice(None), label=np.array(labels, dtype=object)), classes=classes)

    def joined(self, other: Self) -> Self:
        store, offset = self.store.beside(other.store)
        added = other.entries.copy()
        added["slot"][other.is_stored] += offset
        classes = tuple(dict.fromkeys(self.classes + other.classes))
        return replace(self, classes=classes, entries=np.concatenate([self.entries, added]), store=store)

    def keeping(self, slots: np.ndarray) -> Self:
        """With a store of its own that has these slots, in this order, and nothing of any other."""
        slots = slots[np.isin(slots, self.entries["slot"])]
        moved = np.full(self.entries["slot"].max(initial=0) + 2, -1)  # the last stands for -1
        moved[slots] = np.arange(len(slots))
        store = replace(self.store, classes=self.classes, labels=np.zeros_like(slots), rows=slots).copy()
        return replace(self.marked(slice(None), slot=moved[self.entries["slot"]]), store=store)
