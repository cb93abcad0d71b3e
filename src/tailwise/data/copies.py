"""Finding the images that are one picture: the same file, or recompressed, or resized."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tailwise.data.catalogue import Catalogue

_MOST_BITS = 0.25  # the share, of the bits that either sketch has set, in which two copies may differ
_MOST_SHADES = 4  # by which their colours may. Simple shapes, such as two written zeros, have like sketches
_WINDOW = 12
_CROWD = 12  # so many near-identical images are the frames of a fixed camera, and not copies of one picture


def components(count: int, *links: np.ndarray) -> np.ndarray:
    """A number for each of `count` things, shared by those that the (N, 2) `links` connect."""
    pairs = np.concatenate([np.empty((0, 2), dtype=np.int64), *links])
    graph = coo_array((np.ones(len(pairs), dtype=bool), (pairs[:, 0], pairs[:, 1])), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def equal(values: np.ndarray) -> np.ndarray:
    """Links between equal values that are not empty."""
    first: dict[object, int] = {}
    pairs = [(first.setdefault(value, row), row) for row, value in enumerate(values.tolist()) if value]
    return np.array(pairs, dtype=np.int64).reshape(-1, 2)


def same(marks: np.ndarray) -> np.ndarray:
    """From fingerprints, a number for each image that only those with the same file or the same pixels share."""
    return components(len(marks), equal(marks["content"]), equal(marks["pixels"]))


def alike(marks: np.ndarray) -> np.ndarray:
    """The same, but recompressed and resized copies share it too."""
    exact = same(marks)
    distinct = np.unique(exact, return_index=True)[1]
    near = components(len(distinct), _near(marks["sketch"][distinct], marks["colour"][distinct]))
    near = np.where(np.bincount(near)[near] > _CROWD, len(near) + np.arange(len(near)), near)
    return np.unique(near[exact], return_inverse=True)[1]


def _near(sketches: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Copies agree on long runs of bits, so each is compared only with its neighbours in a few sortings."""
    rows = np.flatnonzero(np.bitwise_count(sketches).sum(1) >= 24)  # a blank image has no sketch to speak of
    words, colours = np.ascontiguousarray(sketches[rows]).view(np.uint64), colours[rows].astype(int)
    links = [np.empty((0, 2), dtype=np.int64)]
    for start in range(0, sketches.shape[1], 2):
        order = np.argsort(np.roll(sketches[rows], -start, 1)[:, :8].copy().view(">u8")[:, 0], kind="stable")
        ranked = words[order]
        for step in range(1, min(_WINDOW, len(order) - 1) + 1):
            differing, either = (
                np.bitwise_count(join(ranked[step:], ranked[:-step])).sum(1) for join in (np.bitwise_xor, np.bitwise_or)
            )
            close = np.flatnonzero(differing <= _MOST_BITS * either)
            pairs = np.stack([order[close], order[close + step]], 1)
            links.append(rows[pairs[np.abs(colours[pairs[:, 0]] - colours[pairs[:, 1]]).max(1) <= _MOST_SHADES]])
    return np.concatenate(links)


def related(catalogue: Catalogue, *links: np.ndarray) -> np.ndarray:
    """A number for each row that copies and the images of one group share, and so do any further `links`."""
    members, groups = catalogue.memberships()
    return components(len(catalogue), equal(alike(catalogue.entries) + 1), members[equal(groups)], *links)


def pictures_by_class(catalogue: Catalogue) -> np.ndarray:
    """How many different pictures each class's mean is of: of its stored images, if it has any."""
    counted = catalogue.is_learnt & (catalogue.is_stored | (catalogue.memory.counts == 0)[catalogue.labels])
    pairs = np.unique(np.stack([catalogue.labels[counted], alike(catalogue.entries[counted])]), axis=1)
    return np.bincount(pairs[0], minlength=len(catalogue.classes))


def among(marks: np.ndarray, others: np.ndarray, *, roughly: bool = True) -> np.ndarray:
    """A mask of the `marks` that are copies of one of the `others`."""
    numbers = (alike if roughly else same)(np.concatenate([marks, others]))
    return np.isin(numbers[: len(marks)], numbers[len(marks) :])
