"""A table of NumPy columns, and columns whose cells are sets of names."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from tailwise.common import arrays

Names = frozenset[str]
NO_NAMES: Names = frozenset()


class Columns:
    """It never changes. Selecting rows copies a column only when that column is read, so wide tables stay cheap."""

    def __init__(self, columns: Mapping[str, np.ndarray], rows: np.ndarray | None = None) -> None:
        self._whole, self._rows, self._read = dict(columns), rows, dict[str, np.ndarray]()

    def __len__(self) -> int:
        return len(next(iter(self._whole.values())) if self._rows is None else self._rows)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._read:
            self._read[name] = self._whole[name] if self._rows is None else _taken(self._whole[name], self._rows)
        return self._read[name]

    def select(self, rows: np.ndarray | slice) -> "Columns":
        return Columns(self._whole, (np.arange(len(self)) if self._rows is None else self._rows)[rows].copy())

    def with_(self, **columns: np.ndarray) -> "Columns":
        """With other values in these columns, and with nothing left of any row that is not selected."""
        return Columns({name: columns[name] if name in columns else self[name] for name in self._whole})

    def joined(self, other: "Columns", names: Iterable[str] | None = None) -> "Columns":
        """The rows of both, in the columns that are named or in all."""
        return Columns({name: _joined(self[name], other[name]) for name in names or self._whole})


def _taken(column: np.ndarray, rows: np.ndarray) -> np.ndarray:
    if len(column) and not column.strides[0]:
        return np.broadcast_to(column[:1], (len(rows), *column.shape[1:]))
    return column[rows] if column.dtype == object else arrays.taken(column, rows)


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shape, kind = (len(first) + len(second), *first.shape[1:]), np.result_type(first, second)
    return np.concatenate([first, second], out=None if kind.hasobject else arrays.empty(shape, kind))


def constant(value: Any, length: int, dtype: Any) -> np.ndarray:
    """A column that takes no memory."""
    one = np.zeros(1, dtype)
    one[0] = value
    return np.broadcast_to(one, (length, *one.shape[1:]))


def objects(values: Iterable[Any]) -> np.ndarray:
    return np.fromiter(values, dtype=object)


def mapped(function: Callable[[Any], Any], cells: Iterable[Any]) -> np.ndarray:
    """`function` of each cell. It is called once for equal cells, which then share one result."""
    cells = list(cells)
    results = {cell: function(cell) for cell in dict.fromkeys(cells)}
    return objects(map(results.__getitem__, cells))


def sets_of(names: Iterable[str]) -> np.ndarray:
    """A set of each name alone."""
    return mapped(lambda name: frozenset([name]), names)


def groups_of(names: Iterable[str]) -> np.ndarray:
    """The same, but an empty name stands for none."""
    return mapped(lambda name: frozenset([name]) if name else NO_NAMES, names)


def members(sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows, and a name that each has."""
    sizes = np.fromiter(map(len, sets), np.int64, len(sets))
    return np.arange(len(sets)).repeat(sizes), objects(name for names in sets[sizes > 0] for name in sorted(names))
