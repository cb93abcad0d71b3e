"""Finding the photos of a class that are too alike to count as separate evidence: a burst, or one shelf."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor

from tailwise.data import copies
from tailwise.data.catalogue import Catalogue
from tailwise.data.examples import Embeddings

_QUANTILE = 0.78  # docs/results-photos.md says how these two were chosen
_MOST_OF_CLASS = 0.5
_NEIGHBOURS, _LEAF, _QUERIES, _REFERENCES = 8, 2048, 1024, 8192


def clusters(catalogue: Catalogue) -> np.ndarray:
    """A number for each row, all of them stored, that is shared by those that must stay on one side of a split.

    Those are copies, the images of one group and, where the user names no group, look-alikes.
    """
    entries = catalogue.entries
    if not are_sought(catalogue):
        return copies.related(catalogue)
    pairs = look_alikes(catalogue.examples().values(), catalogue.labels, copies.alike(entries))
    return copies.related(catalogue, pairs[(entries["group"][pairs] == "").any(1)])


def are_sought(catalogue: Catalogue) -> bool:
    return isinstance(catalogue.store, Embeddings) and not all(catalogue.entries["group"])


def look_alikes(vectors: np.ndarray, labels: np.ndarray, pictures: np.ndarray) -> np.ndarray:
    """Links between photos of a class that are closer than most photos are to any photo of another class.

    That yardstick follows the encoder and the task. Where it would join most of a class, as it does if the classes
    are far apart, the weakest links are left out, so that the class can still be scored.
    """
    unit, links = F.normalize(torch.from_numpy(vectors)), []
    least = _yardstick(unit, labels, pictures)
    for rows in np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1]):
        parts = [_close_pairs(unit, leaf, least) for leaf in _leaves(unit, rows)]
        pairs, cosines = (np.concatenate(column) for column in zip(*parts, strict=True))
        joined = DisjointSet(rows.tolist())
        for first, second in pairs[np.argsort(-cosines, kind="stable")].tolist():
            is_small = joined.subset_size(first) + joined.subset_size(second) <= _MOST_OF_CLASS * len(rows)
            if is_small and joined.merge(first, second):
                links.append((first, second))
    return np.array(links, dtype=np.int64).reshape(-1, 2)


def _yardstick(unit: Tensor, labels: np.ndarray, pictures: np.ndarray) -> float:
    """From samples of a fixed size, so that the cost does not grow."""
    queries, references = (np.arange(len(labels))[:: 1 + len(labels) // most] for most in (_QUERIES, _REFERENCES))
    is_other = (labels[queries, None] != labels[references]) & (pictures[queries, None] != pictures[references])
    cosines = (unit[queries] @ unit[references].T).masked_fill(torch.from_numpy(~is_other), -1)
    return float(cosines.amax(1).quantile(_QUANTILE))


def _leaves(unit: Tensor, rows: np.ndarray) -> Iterator[np.ndarray]:
    """A large class in overlapping parts, cut across its widest direction, so that not all pairs are compared."""
    if len(rows) <= _LEAF:
        yield rows
        return
    sample = unit[rows[:: 1 + len(rows) // 256]]
    direction = torch.linalg.svd(sample - sample.mean(0), full_matrices=False).Vh[0]
    order, reach = rows[(unit[rows] @ direction).argsort().numpy()], int(0.53 * len(rows))
    yield from _leaves(unit, order[:reach])
    yield from _leaves(unit, order[-reach:])


def _close_pairs(unit: Tensor, rows: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    cosines, nearest = (part.numpy() for part in (unit[rows] @ unit[rows].T).topk(min(_NEIGHBOURS + 1, len(rows))))
    own, rank = np.nonzero(cosines > least)
    return np.stack([rows[own], rows[nearest[own, rank]]], 1), cosines[own, rank]
