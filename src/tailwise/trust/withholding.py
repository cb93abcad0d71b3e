"""Cutting large classes down in the folds, to see how a class of a few images, or of none, will fare."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tailwise.common import arrays
from tailwise.data.examples import Examples
from tailwise.trust.folds import NEVER

_MOST, _LEAST_OF_CLASS = 4096, 20  # images


class Cut(NamedTuple):
    fold: int
    is_taught: np.ndarray  # masks of the rows
    is_asked: np.ndarray
    classes: np.ndarray  # the labels of those that are cut


def sample(data: Examples, among: np.ndarray) -> np.ndarray:
    """Enough rows of the classes in that mask, in their order."""
    rows = np.flatnonzero(among[data.labels])
    most = max(_MOST, _LEAST_OF_CLASS * int(among.sum()))
    return np.sort(rows[in_turns(data.labels[rows])[:most]])


def in_turns(labels: np.ndarray) -> np.ndarray:
    """All rows: the first of each class, then the second of each, and so on."""
    return np.argsort(arrays.turns(labels), kind="stable")


def cuts(labels: np.ndarray, folds: np.ndarray, may_cut: np.ndarray, sizes: Sequence[int], count: int) -> Iterator[Cut]:
    """In each fold, `count` other classes of those that one `may_cut`, a mask, get the next of the `sizes`."""
    firsts = labels[np.unique(arrays.by_first_appearance(labels), return_index=True)[1]]  # so that no name matters
    if not len(waiting := firsts[may_cut[firsts]]):
        return
    count = min(count, len(waiting))
    for turn, fold in enumerate(np.unique(folds[folds != NEVER]).tolist()):
        places = turn * count + np.arange(count)
        chosen, most = waiting[places % len(waiting)], np.full(len(may_cut), len(labels))
        most[chosen] = np.array(sizes)[places % len(sizes)]
        is_taught = folds != fold
        is_taught[is_taught] = arrays.turns(labels[is_taught]) < most[labels[is_taught]]
        yield Cut(fold, is_taught, folds == fold, chosen)
