"""Which images an epoch takes, and in what order."""

from collections.abc import Callable

import numpy as np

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
