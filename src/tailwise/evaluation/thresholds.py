"""Operating points: favouring a class just enough that it reaches a wanted recall."""

import math
from collections.abc import Mapping

import numpy as np
from scipy import stats

from tailwise.common.errors import TailwiseError

_CONFIDENCE = 0.8
_ROUNDS = 200


def images_needed(recall: float) -> int:
    """With fewer, even finding them all would not show that recall."""
    return math.ceil(math.log(1 - _CONFIDENCE) / math.log(recall))


def _must_find(count: int, recall: float) -> int:
    """So many of `count` images that the true recall is probably at least `recall`, and not just on these."""
    return min(count, int(stats.binom.ppf(_CONFIDENCE, count, recall)) + 1)


def boosts(logits: np.ndarray, labels: np.ndarray, recalls: Mapping[int, float]) -> dict[int, float]:
    """The least to add to each of some classes' logits. One class's boost costs the others, so they rise in turn."""
    added = np.zeros(logits.shape[1])
    own = {label: logits[labels == label].astype(float) for label in recalls}
    for _ in range(_ROUNDS):
        before = added.copy()
        for label, rows in own.items():
            gaps = np.delete(rows + added, label, 1).max(1) - rows[:, label]
            needed = np.sort(gaps)[_must_find(len(gaps), recalls[label]) - 1]
            if needed >= added[label]:
                added[label] = needed + 1e-3
        if (added == before).all():
            return {label: float(added[label]) for label in recalls}
    raise TailwiseError(
        "These classes are confused too often to reach those recalls together. Lower one, or leave it out."
    )
