"""How far to correct for the sizes of the classes, where some have only a few images.

A head that gives every class an equal chance takes one photo for as much evidence as a thousand, and a tiny class then
draws in a large one's images. Held-out answers show that loss well, and what the tiny class gains by it only poorly.
"""

import numpy as np
from scipy.special import ndtr

from tailwise.data.listing import Labelled

_TINY, _TIMES = 20, 4  # a tiny class has under so many images, and the largest has so many times its own
_TAKEN, _LEAST_TAKEN, _MOST_TAKEN = 0.015, 0.02, 0.15  # the share of the others' images that each may take, and all
# Before its own answers are seen, a class is expected to lose so much recall for each unit by which its rivals' logits
# rise. That counts as much as so many answers. docs/results-photos.md says how these were chosen.
_COST, _WEIGHT = 0.06, 4
_STEPS, _MOST_LOGITS = 40, 2**23


def prior_share(logits: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> float:
    """The share, from 0 to 1, of the log of the training `counts` to add back to balanced held-out `logits`.

    It goes no further than it takes to stop the tiny classes from drawing in the others, and stops short of that
    where they would lose more than the others gain.
    """
    logs, scored = np.log(np.maximum(counts, 1)), np.bincount(labels, minlength=len(counts))
    is_tiny = (counts < _TINY) & (_TIMES * counts <= counts.max())
    if not is_tiny.any() or not (is_judged := ~is_tiny & (scored > 0)).any():
        return 0.0
    if logits.size > _MOST_LOGITS:  # all of the tiny classes, and enough of the others
        rows = Labelled(tuple(map(str, counts)), labels, labels).in_turns(counts)[: _MOST_LOGITS // len(counts)]
        return prior_share(logits[rows], labels[rows], counts)

    own = np.arange(len(counts)) == labels[:, None]

    def leads(shifted: np.ndarray) -> np.ndarray:
        return shifted[own] - np.where(own, -np.inf, shifted).max(1)

    def hits(are_right: np.ndarray) -> np.ndarray:
        return np.bincount(labels, are_right, len(counts))

    # One of a few answers may lie just at the edge by chance, so they are smoothed, with Scott's bandwidth.
    is_few = is_tiny[labels]
    blur = (leads(logits)[is_few].std() if is_few.any() else 0) * scored[labels] ** -0.2 + 1e-9
    sizes, size_of, repeats = np.unique(logs, return_inverse=True, return_counts=True)
    handicaps = (np.maximum(sizes - sizes[:, None], 0) @ repeats)[size_of] / (len(counts) - 1)
    allowed, worth = np.clip(_TAKEN * is_tiny.sum(), _LEAST_TAKEN, _MOST_TAKEN), []
    for share in np.linspace(0, 1, _STEPS + 1):
        lead = leads(shifted := logits + (share * logs).astype(logits.dtype))
        right = hits(np.where(is_few, ndtr(lead / blur), lead > 0))
        worth.append(np.sum((right - _WEIGHT * _COST * share * handicaps) / (scored + _WEIGHT)))
        taken = hits(np.where(is_tiny, -np.inf, shifted).argmax(1) == labels) - right
        if np.mean(taken[is_judged] / scored[is_judged]) <= allowed:
            break
    return int(np.argmax(worth)) / _STEPS
