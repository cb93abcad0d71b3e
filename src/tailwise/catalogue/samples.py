"""Samples: a row for each image that a model knows, and the pixels or embeddings that it has kept of them."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np

from tailwise.catalogue import columns
from tailwise.catalogue.columns import NO_NAMES, Columns
from tailwise.data.examples import Examples
from tailwise.data.images.crops import WHOLE_IMAGE
from tailwise.data.images.fingerprints import FINGERPRINT
from tailwise.data.listing import Boxes, Item, Listing
from tailwise.data.tags import NO_LABEL, UNASKED, YES, Marks, rarest, states_of

LEARNT, HELD_OUT, IN_CONFLICT = range(3)  # only the first counts towards a class; the last came under two labels
MARKS = FINGERPRINT.names or ()
# Each column's type, and its value where nothing is known.
SAVED: dict[str, tuple[Any, Any]] = {
    **{name: (FINGERPRINT[name], np.zeros((), FINGERPRINT)[name]) for name in MARKS},
    "box": (("f4", 4), WHOLE_IMAGE),  # left, top, right and bottom, as shares of the image's sides
    "name": (object, ""),  # relative to the data that it came with, and unique
    "label_set": (object, NO_NAMES),
    "asked": (object, NO_NAMES),  # where an image may have several labels: those that it is known to have or to lack
    "former_labels": (object, NO_NAMES),  # those that it had before, under today's names
    "groups": (object, NO_NAMES),  # several, if copies of it came in several
    "phase": ("i4", 0),  # counted from 1
    "role": ("u1", LEARNT),
    "is_confirmed": ("?", False),  # whether a person has vouched for its label
    "is_adapted": ("?", False),  # whether the encoder's adapters learnt from it
    "is_sampled": ("?", False),  # whether chance alone kept it from them, so that they may have learnt its look-alikes
    "copy": ("i8", -1),  # a number that copies of one picture share, once `copies.numbered` has given it
    "picture": ("i8", -1),  # the same, which near-duplicates share too
    "slot": ("i8", -1),  # its row in the store, or -1 if nothing is kept of it
}
_AT_HAND = {"source": (object, None), "position": ("i8", -1)}  # from where it can be read again, while a command lasts


def table_of(length: int, **given: np.ndarray) -> Columns:
    """With the `given` columns, and nothing known in the others."""
    blank = {name: columns.constant(value, length, kind) for name, (kind, value) in (SAVED | _AT_HAND).items()}
    return Columns(blank | given)


@dataclass(frozen=True, eq=False)
class Samples:
    """`samples["name"]` is a column. A sample whose label is not among `classes` has the label -1."""

    classes: tuple[str, ...]
    table: Columns
    store: Examples  # only its kind and its stores count

    @classmethod
    def of(cls, listing: Listing, examples: Examples, marks: np.ndarray) -> Self:
        """`marks` are the fingerprints of `examples`, whose rows are their positions in `listing`."""
        rows = listing.rows[examples.rows]
        table = table_of(
            len(rows),
            **{name: marks[name] for name in MARKS},
            name=columns.objects(listing.source.names(rows)),
            label_set=columns.sets_of(examples.classes)[examples.labels],
            groups=columns.groups_of([""] * len(rows) if listing.groups is None else listing.groups[rows].tolist()),
            slot=examples.rows,
            source=np.broadcast_to(columns.objects([listing.source]), len(rows)),
            position=rows,
        )
        if isinstance(listing.source, Boxes):
            table = table.with_(box=listing.source.shares[rows])
        samples = cls(examples.classes, table, examples)
        return samples.with_states(listing.tags.names, listing.tags.states[rows]) if listing.tags else samples

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, column: str) -> np.ndarray:
        return self.table[column]

    @cached_property
    def ids(self) -> np.ndarray:
        """From the file's content and the box, so that they outlast every change. Empty where no hash is known."""
        ids = self["content"].astype("S16")
        for row in np.flatnonzero((self["box"] != WHOLE_IMAGE).any(1)):
            ids[row] = hashlib.sha256(self["content"][row] + self["box"][row].astype("<f4").tobytes()).hexdigest()[:16]
        return ids

    @cached_property
    def label_names(self) -> np.ndarray:
        """The one label of each sample, or None where it has none or several."""
        return columns.mapped(lambda names: min(names) if len(names) == 1 else None, self["label_set"])

    @cached_property
    def labels(self) -> np.ndarray:
        """The same as positions in `classes`, or -1."""
        position = {frozenset([name]): label for label, name in enumerate(self.classes)}
        return np.array([position.get(names, -1) for names in self["label_set"].tolist()], dtype=np.int64)

    @cached_property
    def states(self) -> np.ndarray:
        """Where an image may have several labels: YES, NO or UNASKED for each sample and class."""
        return states_of(list(map(Marks, self["label_set"].tolist(), self["asked"].tolist())), self.classes)

    def with_states(self, classes: Sequence[str], states: np.ndarray) -> Self:
        distinct, back = np.unique(states, axis=0, return_inverse=True)
        label_set, asked = (
            columns.objects(frozenset(compress(classes, row)) for row in mask)[back]
            for mask in (distinct == YES, distinct != UNASKED)
        )
        return replace(self, classes=tuple(classes), table=self.table.with_(label_set=label_set, asked=asked))

    def by_rarest(self) -> Self:
        """The same images under one label each, their rarest, for all that deals, samples or measures by class."""
        strata, labels = np.unique(rarest(self.states), return_inverse=True)
        classes = tuple([*self.classes, NO_LABEL][stratum] for stratum in strata)
        return replace(self, classes=classes, table=self.table.with_(label_set=columns.sets_of(classes)[labels]))

    @property
    def is_learnt(self) -> np.ndarray:
        return self["role"] == LEARNT

    @property
    def is_stored(self) -> np.ndarray:
        return self["slot"] >= 0

    @property
    def has_groups(self) -> np.ndarray:
        return self["groups"].astype(bool)

    @cached_property
    def counts(self) -> np.ndarray:
        """How many images each class has been trained on."""
        return np.bincount(self.labels[self.is_learnt], minlength=len(self.classes))

    @property
    def sizes(self) -> dict[str, int]:
        """How many rows each class has, learnt or not."""
        counts = np.bincount(self.labels[self.labels >= 0], minlength=len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    def in_groups(self, groups: Iterable[str]) -> np.ndarray:
        wanted = set(groups)
        return columns.mapped(lambda own: not wanted.isdisjoint(own), self["groups"]).astype(bool)

    def groups_of(self, rows: np.ndarray | slice = slice(None)) -> set[str]:
        return set().union(*set(self["groups"][rows]))

    @property
    def is_known_to_adapters(self) -> np.ndarray:
        """The rows that adapters learnt from, and the others of their groups. Those would flatter any score."""
        adapted = self["is_adapted"]
        return adapted | self.in_groups(self.groups_of(adapted)) if adapted.any() else adapted

    def examples(self, chosen: np.ndarray | bool = True) -> Examples:
        """Those of the `chosen` rows, a mask, that are stored. Their `rows` are their slots."""
        rows = np.flatnonzero(chosen & self.is_stored & (self.labels >= 0))
        return replace(self.store, classes=self.classes, labels=self.labels[rows], rows=self["slot"][rows])

    @property
    def memory(self) -> Examples:
        """The examples that are both learnt and stored."""
        return self.examples(self.is_learnt)

    @property
    def stores_every_class(self) -> bool:
        return bool(self.memory.counts.all())

    @cached_property
    def own_order(self) -> np.ndarray:
        """All rows, in an order that depends only on what the images are."""
        return np.lexsort((self["whole"], self["pixels"]))

    @property
    def taught_rows(self) -> np.ndarray:
        """The learnt and stored rows, in their own order."""
        return self.own_order[(self.is_learnt & self.is_stored)[self.own_order]]

    def taught(self) -> Self:
        """The `taught_rows`, with the classes as they come in them. So no name and no order of arrival can matter."""
        ordered = self.select(self.taught_rows)
        return replace(ordered, classes=tuple(dict.fromkeys(ordered.label_names)))

    def digest(self) -> str | None:
        """Of the images and their labels, if all have hashes. Embeddings would differ on another machine."""
        if not self["pixels"].astype(bool).all():
            return None
        pairs = sorted(zip(map(bytes.decode, self["pixels"].tolist()), self.label_names, strict=True))
        return hashlib.sha256(json.dumps(pairs).encode()).hexdigest()

    def select(self, rows: np.ndarray | slice) -> Self:
        return replace(self, table=self.table.select(rows))

    def marked(self, rows: np.ndarray | slice = slice(None), **values: object) -> Self:
        """With other values in some rows of some columns."""
        changed = {name: np.array(self[name]) for name in values}
        for name, value in values.items():
            changed[name][rows] = value
        return replace(self, table=self.table.with_(**changed))

    def with_classes(self, classes: Iterable[str]) -> Self:
        """The rows of the named classes only."""
        whole = replace(self, classes=tuple(classes))
        return whole.select(whole.labels >= 0)

    def learnt_classes(self) -> tuple[str, ...]:
        return tuple(name for name, count in zip(self.classes, self.counts, strict=True) if count)

    def rows_of(self, classes: Sequence[str]) -> np.ndarray:
        """A mask of the rows that stay if only `classes` do. Those in conflict stay, since they may yet be settled."""
        return (replace(self, classes=tuple(classes)).labels >= 0) | (self["role"] == IN_CONFLICT)

    def without_empty_classes(self) -> Self:
        classes = self.learnt_classes()
        return self if classes == self.classes else replace(self, classes=classes).select(self.rows_of(classes))

    def renamed(self, names: Mapping[str, str]) -> Self:
        def anew(column: str) -> np.ndarray:
            return columns.mapped(lambda own: frozenset(names.get(name, name) for name in own), self[column])

        table = self.table.with_(label_set=anew("label_set"), former_labels=anew("former_labels"))
        return replace(self, table=table, classes=tuple(dict.fromkeys(names.get(name, name) for name in self.classes)))

    def joined(self, other: Self) -> Self:
        """The rows of both, whose copies are still to be numbered."""
        store, offset = self.store.beside(other.store)
        added = other.marked(other.is_stored, slot=other["slot"][other.is_stored] + offset)
        classes = tuple(dict.fromkeys(self.classes + other.classes))
        return replace(self, classes=classes, table=self.table.joined(added.table), store=store).marked(picture=-1)

    def keeping(self, slots: np.ndarray) -> Self:
        """With a store that has these slots, in this order, and with nothing of any other slot, row or source."""
        slots = slots[np.isin(slots, self["slot"])]
        moved = np.full(self["slot"].max(initial=0) + 2, -1)  # the last stands for -1
        moved[slots] = np.arange(len(slots))
        store = replace(self.store, classes=(), labels=np.zeros_like(slots), rows=slots)
        if not np.array_equal(slots, np.arange(sum(map(len, store.stores)))):
            store = store.copy()
        saved = {name: self[name] for name in SAVED} | {"slot": moved[self["slot"]]}
        return replace(self, table=table_of(len(self), **saved), store=store)

    def with_files_of(self, other: Self) -> Self:
        """Those that are among the `other` can be read from where those can."""
        if not (offered := np.flatnonzero(other["position"] >= 0)).size:
            return self
        offered = offered[np.argsort(other.ids[offered], kind="stable")]
        twins = offered[np.searchsorted(other.ids[offered], self.ids).clip(max=len(offered) - 1)]
        found = other.ids[twins] == self.ids
        return self.marked(found, **{name: other[name][twins[found]] for name in _AT_HAND})

    def fetch(self, rows: np.ndarray) -> Iterator[tuple[int, Item]]:
        """Those of the `rows` whose images are at hand, each with its image, in any order."""
        rows = rows[self["position"][rows] >= 0]
        rows = rows[np.argsort(self["position"][rows], kind="stable")]
        sources = self["source"][rows]
        for source in {id(source): source for source in sources}.values():
            own = rows[np.array([other is source for other in sources])]
            positions, back = np.unique(self["position"][own], return_inverse=True)
            items = list(source.fetch(positions))
            yield from zip(own.tolist(), (items[place] for place in back), strict=True)
