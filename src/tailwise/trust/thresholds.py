"""Operating points: favouring a class just enough that it reaches a wanted recall."""

import math
from collections.abc import Mapping

import numpy as np
from scipy import stats

from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log

CONFIDENCE = 0.8
_ROUNDS = 200


def images_needed(recall: float) -> int:
    """With fewer, even finding them all would not show that recall."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(recall))


def boosts(
    logits: np.ndarray, labels: np.ndarray, recalls: Mapping[int, float], is_lost: np.ndarray
) -> dict[int, float]:
    """The least to add to each of some classes' logits. No boost finds an image that `is_lost`.

    A few more images are found than the recall asks for, so that it probably holds for new images too.
    """
    own = {label: logits[labels == label].astype(float) for label in recalls}
    for label, rows in own.items():
        rows[is_lost[labels == label], label] = -np.inf
    safely = {c: min(len(rows), int(stats.binom.ppf(CONFIDENCE, len(rows), recalls[c])) + 1) for c, rows in own.items()}
    if (found := _finding(own, safely)) is not None:
        return found
    if (found := _finding(own, {c: math.ceil(recalls[c] * len(rows) - 1e-9) for c, rows in own.items()})) is not None:
        log.warning("Together, those recalls are only just within reach, so new images may fall a little short.")
        return found
    raise TailwiseError("These classes are confused too often to reach those recalls together.")


def _finding(own: Mapping[int, np.ndarray], counts: Mapping[int, int]) -> dict[int, float] | None:
    """Boosts that find so many of each class's images. One class's boost costs the others, so they rise in turn."""
    added = np.zeros(max((rows.shape[1] for rows in own.values()), default=0))
    for _ in range(_ROUNDS):
        before = added.copy()
        for label, rows in own.items():
            gaps = np.delete(rows + added, label, 1).max(1) - rows[:, label]
            if (needed := np.sort(gaps)[counts[label] - 1]) >= added[label]:
                if needed == np.inf:
                    return None
                added[label] = needed + 1e-3
        if (added == before).all():
            return {label: float(added[label]) for label in own}
    return None
