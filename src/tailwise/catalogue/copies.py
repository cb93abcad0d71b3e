"""Finding the images that are one picture. There are three degrees, each of which includes the one before it.

- The `same` image has the same file, or all the same pixels. It is learnt once.
- A copy has been recompressed or resized. It is forgotten with its original, and must not have another label.
- Near-duplicates are `alike`, as are two shots of one scene. They stay on one side of a split, and no more.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tailwise.catalogue import columns
from tailwise.catalogue.columns import Columns
from tailwise.catalogue.samples import Samples
from tailwise.common import arrays
from tailwise.data.images.crops import WHOLE_IMAGE
from tailwise.data.images.fingerprints import GRAIN_STEPS

_MOST_BITS = 0.25  # the share, of the bits that either sketch has set, in which two copies may differ
_MOST_SHADES = 4  # by which their colours may. Simple shapes, such as two written zeros, have like sketches
_WINDOW = 12
_CROWD = 12  # so many near-duplicates are the frames of a fixed camera, which no split could keep together
_MOST_PAIRS, _FEWEST_ASKED = 2**19, 16  # whose grain is compared, in one set of near-duplicates
# In levels of brightness: how far resaving moves nine cells in ten, and their mean; and how far it does if nothing
# but the file is new.
_MOST_MOVED, _MOST_SHIFTED, _BARELY = 4, 1, 0.06
_EXACT = ("content", "whole", "pixels", "box")
_ALL = (*_EXACT, "sketch", "colour", "grain", "make")


def components(count: int, *links: np.ndarray) -> np.ndarray:
    """A number for each of `count` things, shared by those that the (N, 2) `links` connect."""
    pairs = np.concatenate([np.empty((0, 2), dtype=np.int64), *links])
    graph = coo_array((np.ones(len(pairs), dtype=bool), (pairs[:, 0], pairs[:, 1])), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def equal(values: np.ndarray) -> np.ndarray:
    """Links between equal values that are not empty."""
    rows = np.flatnonzero(values.astype(bool))
    _, first, numbers = np.unique(values[rows], return_index=True, return_inverse=True)
    return np.stack([rows[first[numbers]], rows], 1)[first[numbers] != np.arange(len(rows))]


def same(marks: Columns) -> np.ndarray:
    """A number for each image that only those with the same file or the same pixels share, and the same box."""
    links = [equal(marks["content"]), equal(marks["whole"])]
    # Of an image without a hash of all its pixels, those that the network sees are the best that is known.
    is_vague = (marks["whole"] == b"") & ~np.isin(np.arange(len(marks)), links[0])
    if is_vague.any():
        pairs = equal(marks["pixels"])
        pairs = pairs[is_vague[pairs].any(1)]
        links.append(pairs[np.unique(pairs[:, 0], return_index=True)[1]])
    numbers, boxes = components(len(marks), *links), marks["box"]
    if (boxes == boxes[:1]).all():
        return numbers
    return np.unique(np.column_stack([numbers, boxes]), axis=0, return_inverse=True)[1]


def _sets(marks: Columns) -> tuple[np.ndarray, Columns, np.ndarray]:
    """Which of the distinct images each is; one row of each; and for those a number that near-duplicates share."""
    exact = same(marks)
    distinct = marks.select(np.unique(exact, return_index=True)[1])
    return exact, distinct, components(len(distinct), _near(distinct["sketch"], distinct["colour"]))


def numbers_of(marks: Columns) -> tuple[np.ndarray, np.ndarray]:
    """For each image, the number that its copies share, and the one that its near-duplicates do."""
    exact, distinct, near = _sets(marks)
    links = [pair for rows in arrays.rows_by_number(near, 2) for pair in _resaved(distinct, rows)]
    copy = components(len(distinct), np.array(links, dtype=np.int64).reshape(-1, 2))
    picture = np.where(np.bincount(near)[near] > _CROWD, len(near) + copy, near)
    return copy[exact], np.unique(picture[exact], return_inverse=True)[1]


def alike(marks: Columns) -> np.ndarray:
    """A number for each image that its near-duplicates share, and the other boxes of its file."""
    return _by_file(marks, numbers_of(marks)[1])


def _by_file(marks: Columns, pictures: np.ndarray) -> np.ndarray:
    if (marks["box"] == WHOLE_IMAGE).all():
        return pictures
    by_file = equal(marks["content"])
    files, joined = components(len(marks), by_file), components(len(marks), by_file, equal(pictures + 1))
    # One box that is like another's can chain any number of images together, which no split could then part.
    sizes = np.bincount(joined[np.unique(files, return_index=True)[1]])
    return np.unique(np.where(sizes[joined] > _CROWD, len(marks) + files, joined), return_inverse=True)[1]


def numbered(samples: Samples) -> Samples:
    """With the columns "copy" and "picture", unless it has them."""
    if (samples["picture"] >= 0).all():
        return samples
    copy, picture = numbers_of(ordered := samples.table.select(samples.own_order))
    return samples.marked(samples.own_order, copy=copy, picture=_by_file(ordered, picture))


def _are_near(words: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    differing, either = (np.bitwise_count(join(*words)).sum(-1) for join in (np.bitwise_xor, np.bitwise_or))
    return differing <= _MOST_BITS * either


def _near(sketches: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Copies agree on long runs of bits, so each is compared only with its neighbours in a few sortings."""
    rows = np.flatnonzero(np.bitwise_count(sketches).sum(1) >= 24)  # a blank image has no sketch to speak of
    sketches, colours = sketches[rows], colours[rows].astype(np.int16)
    numbers = np.arange(len(rows))
    for start in range(0, sketches.shape[1], 2):
        key = sketches.take(range(start, start + 8), 1, mode="wrap").view(">u8")[:, 0]
        order, links = np.argsort(key, kind="stable"), []
        ranked = sketches[order].view(np.uint64)
        for step in range(1, min(_WINDOW, len(order) - 1) + 1):
            close = np.flatnonzero(_are_near((ranked[step:], ranked[:-step])))
            pairs = np.stack([order[close], order[close + step]], 1)
            pairs = pairs[numbers[pairs[:, 0]] != numbers[pairs[:, 1]]]
            links.append(numbers[pairs[np.abs(colours[pairs[:, 0]] - colours[pairs[:, 1]]).max(1) <= _MOST_SHADES]])
        numbers = components(len(rows), *links)[numbers]
    return rows[equal(numbers + 1)]


def _resaved(marks: Columns, rows: np.ndarray, first: np.ndarray | None = None) -> Iterator[tuple[int, int]]:
    """Pairs of an image and its copy, among the near-duplicates at `rows`.

    A copy keeps the grain of its original, and of the frames of one make only that one has it. In a large set, only
    the rows that are to be asked about `first`, a mask, and those of the rarest makes are followed up.
    """
    part = marks.select(rows)
    grain, makes = part["grain"], part["make"]
    _, kinds, sizes = np.unique(makes, return_inverse=True, return_counts=True)
    is_first = np.zeros(len(rows), dtype=bool) if first is None else first[rows]
    asked = np.lexsort((sizes[kinds], ~is_first))[: is_first.sum() + max(_FEWEST_ASKED, _MOST_PAIRS // len(rows))]

    def distances(one: int) -> np.ndarray:
        moved = (grain - grain[one]).view(np.int8).astype(np.float32)
        apart = np.sqrt(np.square(moved).mean(1)) / GRAIN_STEPS
        apart[one] = np.inf
        return apart

    for one in asked[makes[asked] != 0].tolist():
        apart = distances(one)
        order = np.argsort(apart, kind="stable")[:-1]
        for other in order[np.unique(makes[order], return_index=True)[1]].tolist():  # the nearest of each make
            if makes[other] == makes[one]:
                rest = np.delete(apart, other)[np.delete(makes, other) == makes[one]]
                is_pair = apart[other] <= min(_BARELY, rest.min() / 2)
            else:
                is_pair = (
                    makes[other]
                    and _could_be_resaved(grain[one], grain[other])
                    and apart[other] <= distances(other)[makes == makes[one]].min()
                )
            if is_pair:
                yield rows[one], rows[other]


def _could_be_resaved(first: np.ndarray, second: np.ndarray) -> bool:
    """Resaving moves all cells a little. A change of light moves them one way, and an animal moves a few far."""
    moved = (first - second).view(np.int8) / GRAIN_STEPS
    most = np.quantile(np.abs(moved), 0.9)
    return bool(most <= _MOST_MOVED and abs(moved.mean()) <= _MOST_SHIFTED and np.abs(moved).max() <= 0.5 + 5 * most)


def related(samples: Samples, *links: np.ndarray) -> np.ndarray:
    """A number for each row that near-duplicates and the images of one group share, and so do any further `links`."""
    rows, groups = columns.members(samples["groups"])
    return components(len(samples), equal(numbered(samples)["picture"] + 1), rows[equal(groups)], *links)


def pictures_by_class(samples: Samples) -> np.ndarray:
    """How many different pictures each class's mean is of: of its stored images, if it has any."""
    counted = samples.is_learnt & (samples.is_stored | (samples.memory.counts == 0)[samples.labels])
    pairs = np.unique(numbered(samples)["picture"][counted] * len(samples.classes) + samples.labels[counted])
    return np.bincount(pairs % len(samples.classes), minlength=len(samples.classes))


def twins(marks: Columns, others: Columns) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of `same`, for the rows of each table."""
    numbers = same(marks.joined(others, _EXACT))
    return numbers[: len(marks)], numbers[len(marks) :]


def are_among(marks: Columns, others: Columns) -> np.ndarray:
    """A mask of the `marks` that are the `same` as one of the `others`."""
    return np.isin(*twins(marks, others))


def are_learnt(images: Samples, samples: Samples) -> np.ndarray:
    """A mask of the `images` that are learnt among the `samples`, or are a near-duplicate of one that is."""
    learnt = samples.select(samples.is_learnt)
    ours, theirs = np.split(alike(images.table.joined(learnt.table, _ALL)), [len(images)])
    is_met = np.isin(theirs, ours)
    # A near-duplicate under another label may be the same scene with the one detail that matters.
    labelled = set(zip(theirs[is_met].tolist(), learnt["label_set"][is_met], strict=True))
    is_near = np.array([pair in labelled for pair in zip(ours.tolist(), images["label_set"], strict=True)], dtype=bool)
    return is_near | are_among(images.table, learnt.table)


def of(marks: Columns, among: Columns) -> tuple[np.ndarray, np.ndarray]:
    """Masks of `among`: the images that `marks` are, with their copies and boxes; and other near-duplicates."""
    exact, distinct, near = _sets(among.joined(marks, _ALL))
    is_asked = np.isin(np.arange(len(distinct)), exact[len(among) :])
    is_near = np.isin(near, near[is_asked])
    sets = (np.flatnonzero(is_near)[rows] for rows in arrays.rows_by_number(near[is_near], 2))
    links = [pair for rows in sets for pair in _resaved(distinct, rows, is_asked)]
    copy = components(len(distinct), np.array(links, dtype=np.int64).reshape(-1, 2))
    is_copy = np.isin(copy, copy[is_asked])
    files = marks["content"][(marks["box"] == WHOLE_IMAGE).all(1) & (marks["content"] != b"")]
    is_meant = is_copy[exact[: len(among)]] | np.isin(among["content"], files)
    return is_meant, is_near[exact[: len(among)]] & ~is_meant
