"""Finding the photos of a class that are too alike to count as separate evidence: a burst, or one shelf."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor

from tailwise.catalogue import copies
from tailwise.catalogue.samples import Samples
from tailwise.data.examples import Examples
from tailwise.data.images.crops import WHOLE_IMAGE

_QUANTILE = 0.78  # docs/results-photos.md says how these two were chosen
_MOST_OF_CLASS = 0.5
_MOST_OF_BOXES = 0.1  # half a fold
_NEIGHBOURS, _LEAF, _QUERIES, _REFERENCES = 8, 2048, 1024, 8192


def clusters(samples: Samples) -> np.ndarray:
    """A number for each row, all with embeddings, that is shared by those that must stay on one side of a split.

    Those are near-duplicates, the images of one group and, where the user names no group, look-alikes.
    """
    if (has_groups := samples.has_groups).all():
        return copies.related(samples)
    pairs = look_alikes(samples.examples(), copies.numbered(samples)["picture"])
    pairs = pairs[~has_groups[pairs].all(1)]
    return copies.related(samples, pairs if (samples["box"] == WHOLE_IMAGE).all() else _bounded(samples, pairs))


def _bounded(samples: Samples, pairs: np.ndarray) -> np.ndarray:
    """An image's boxes are of several classes, so links within each class could chain all the images together."""
    numbers = copies.related(samples)
    sizes, is_kept = np.bincount(numbers), np.zeros(len(pairs), dtype=bool)
    joined = DisjointSet(range(len(sizes)))
    for place, ends in enumerate(numbers[pairs].tolist()):
        first, second = (joined[end] for end in ends)
        if (size := sizes[first] + sizes[second]) <= _MOST_OF_BOXES * len(samples) and joined.merge(first, second):
            sizes[joined[first]], is_kept[place] = size, True
    return pairs[is_kept]


def look_alikes(data: Examples, pictures: np.ndarray) -> np.ndarray:
    """Links between photos of a class that are closer than most photos are to any photo of another class.

    That yardstick follows the encoder and the task. Where it would join most of a class, as it does if the classes
    are far apart, the weakest links are left out, so that the class can still be scored.
    """
    least, links = _yardstick(data, pictures), []
    for rows in data.rows_by_class():
        parts = [_close_pairs(data, leaf, least) for leaf in _leaves(data, rows)]
        pairs, cosines = (np.concatenate(column) for column in zip(*parts, strict=True))
        joined = DisjointSet(np.unique(pairs).tolist())
        for first, second in pairs[np.argsort(-cosines, kind="stable")].tolist():
            if not joined.connected(first, second):
                is_small = joined.subset_size(first) + joined.subset_size(second) <= _MOST_OF_CLASS * len(rows)
                if is_small and joined.merge(first, second):
                    links.append((first, second))
    return np.array(links, dtype=np.int64).reshape(-1, 2)


def _unit(data: Examples, rows: np.ndarray | slice) -> Tensor:
    return F.normalize(torch.from_numpy(data.values(rows)))


def _yardstick(data: Examples, pictures: np.ndarray) -> float:
    """From samples of a fixed size, so that the cost does not grow."""
    queries, references = (np.arange(len(data))[:: 1 + len(data) // most] for most in (_QUERIES, _REFERENCES))
    is_other = (data.labels[queries, None] != data.labels[references]) & (
        pictures[queries, None] != pictures[references]
    )
    cosines = (_unit(data, queries) @ _unit(data, references).T).masked_fill(torch.from_numpy(~is_other), -1)
    return float(cosines.amax(1).quantile(_QUANTILE))


def _leaves(data: Examples, rows: np.ndarray) -> Iterator[np.ndarray]:
    """A large class in overlapping parts, cut across its widest direction, so that not all pairs are compared."""
    if len(rows) <= _LEAF:
        yield rows
        return
    sample, part = _unit(data, rows[:: 1 + len(rows) // 256]), data.select(rows)
    sample -= sample.mean(0)
    direction = torch.linalg.eigh(sample @ sample.T).eigenvectors[:, -1] @ sample
    along = torch.cat([_unit(part, run) @ direction for run in part.slices()])
    order, reach = rows[along.argsort().numpy()], int(0.53 * len(rows))
    yield from _leaves(data, order[:reach])
    yield from _leaves(data, order[-reach:])


def _close_pairs(data: Examples, rows: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    unit = _unit(data, rows)
    cosines, nearest = (part.numpy() for part in (unit @ unit.T).topk(min(_NEIGHBOURS + 1, len(rows))))
    own, rank = np.nonzero((cosines > least) & (nearest != np.arange(len(rows))[:, None]))
    return np.stack([rows[own], rows[nearest[own, rank]]], 1), cosines[own, rank]
