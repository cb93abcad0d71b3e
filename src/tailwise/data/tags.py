"""Several labels an image. For each label, an image has it, has it not, or was never asked about it."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from tailwise.common.errors import TailwiseError
from tailwise.data import names

YES, NO, UNASKED = 1, 0, -1
MAX_LABELS = 2_000
NO_LABEL = "(no label)"
SEPARATOR = "|"  # between the labels of an answer


class Marks(NamedTuple):
    """One image's labels. It was `asked` about some, or else about all that its data has."""

    labels: frozenset[str]
    asked: frozenset[str] | None = None

    @classmethod
    def of(cls, labels: Iterable[object], asked: Iterable[object] | None = None) -> Self:
        return cls(frozenset(map(names.clean, labels)), None if asked is None else frozenset(map(names.clean, asked)))

    @classmethod
    def together(cls, parts: Sequence["Marks"]) -> Self:
        """Of several rows for one image. Where one says yes to a label and another says no, it counts as not asked."""
        labels = frozenset[str]().union(*(part.labels for part in parts))
        if any(part.asked is None for part in parts):
            return cls(labels)
        denied = frozenset[str]().union(*((part.asked or part.labels) - part.labels for part in parts))
        return cls(labels - denied, labels ^ denied)

    def __str__(self) -> str:
        return SEPARATOR.join(sorted(self.labels))


class Tags(NamedTuple):
    names: tuple[str, ...]
    states: np.ndarray  # (images, names) of YES, NO and UNASKED

    @classmethod
    def of(cls, cells: Sequence[object]) -> Self:
        """A cell that is no `Marks` is one label, or None."""
        every = [cell if isinstance(cell, Marks) else Marks.of([cell] * (cell is not None)) for cell in cells]
        order = names.in_order(name for marks in set(every) for name in marks.labels | (marks.asked or frozenset()))
        if len(order) > MAX_LABELS:
            raise TailwiseError(
                f"The data has {len(order):,} labels; with several an image, the limit is {MAX_LABELS:,}."
            )
        return cls(tuple(order), states_of(every, order))

    def renamed(self, spelling: Mapping[str, str | None]) -> Self:
        """Of labels that get one name, an image has that if it has any. One that becomes None is left out."""
        new = [spelling.get(name, name) for name in self.names]
        kept = tuple(name for name in dict.fromkeys(new) if name is not None)
        states = np.empty((len(self.states), len(kept)), np.int8)
        for column, name in enumerate(kept):
            parts = self.states[:, [own == name for own in new]]
            states[:, column] = np.where((parts == YES).any(1), YES, parts.min(1))
        return self._replace(names=kept, states=states)


def states_of(cells: Sequence[Marks], order: Sequence[str]) -> np.ndarray:
    """A row for each cell. Equal cells are worked out once."""
    places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
    column, states = {name: place for place, name in enumerate(order)}, np.zeros((len(places), len(order)), np.int8)
    for row, (labels, asked) in enumerate(places):
        if asked is not None:
            states[row] = UNASKED
            states[row, [column[name] for name in asked if name in column]] = NO
        states[row, [column[name] for name in labels if name in column]] = YES
    return states[np.array([places[cell] for cell in cells], dtype=np.int64)]


def joined(labels: Sequence[str], mask: np.ndarray) -> str:
    """Those in the `mask`, as an answer has them."""
    return SEPARATOR.join(compress(labels, mask))


def rarest(states: np.ndarray) -> np.ndarray:
    """Each image's rarest label, or one past the last if it has none. Splits and samples are stratified by this."""
    has = np.column_stack([states == YES, np.ones(len(states), dtype=bool)])
    order = np.argsort(np.append(has[:, :-1].sum(0), len(has) + 1), kind="stable")
    return order[has[:, order].argmax(1)]
