"""Which images an epoch takes, and in what order."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq

from tailwise.data.listing import Labelled

Sampler = Callable[[Labelled, int, np.random.Generator], np.ndarray]  # from the data and the epoch to positions


def shuffled(data: Labelled, epoch: int, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(len(data))


def balanced(data: Labelled, epoch: int, rng: np.random.Generator) -> np.ndarray:
    """As many images as there are, drawn with replacement and evenly over the classes."""
    return one_of_each(data, rng.choice(np.flatnonzero(data.counts), len(data)), rng)


def one_of_each(data: Labelled, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each of `labels`, a random image of that class."""
    counts = data.counts
    return np.argsort(data.labels, kind="stable")[counts.cumsum()[labels] - 1 - rng.integers(counts[labels])]


def cycled(items: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` of `items`, which are shuffled anew each time that they run out."""
    return rng.permuted(np.tile(items, (-(-count // len(items)), 1)), axis=1).ravel()[:count]


def by_roots(data: Labelled, size: int, rng: np.random.Generator) -> np.ndarray:
    """About `size` ascending positions, of which each class has its share by `root_shares`."""
    return np.sort(InTurns(data, size, rng).at(0))


def root_shares(counts: np.ndarray, size: int) -> np.ndarray:
    """About `size` in all, in proportion to the counts' square roots, but no more than each count."""
    if counts.sum() <= size:
        return counts
    roots = np.sqrt(counts)
    factor = brentq(lambda factor: np.minimum(counts, factor * roots).sum() - size, 0, roots.max() + 1)
    return np.minimum(counts, np.maximum(1, np.rint(factor * roots))).astype(np.int64)


class InTurns:
    """Short epochs, in which large classes send their images in turns. None comes again before all its class have."""

    def __init__(self, data: Labelled, size: int, rng: np.random.Generator) -> None:
        self._queues = [rng.permutation(rows) for rows in data.rows_by_class()]
        self._shares = root_shares(data.counts, size)

    def at(self, epoch: int) -> np.ndarray:
        pairs = zip(self._queues, self._shares, strict=True)
        return np.concatenate([queue.take(epoch * n + np.arange(n), mode="wrap") for queue, n in pairs])

    def then(self, sampler: Sampler) -> Sampler:
        """`sampler`, on each epoch's images."""

        def sample(data: Labelled, epoch: int, rng: np.random.Generator) -> np.ndarray:
            rows = self.at(epoch)
            return rows[sampler(data.select(rows), epoch, rng)]

        return sample
