"""Choosing the exemplars that a model keeps of each class."""

from collections.abc import Callable

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from tailwise.common.errors import TailwiseError
from tailwise.data.examples import Examples
from tailwise.settings import Remembering

__all__ = ["herd"]


def herd(features: Tensor, count: int) -> list[int]:
    """Pick up to `count` rows, one by one, so that their mean stays closest to the mean of all rows.

    Rows are scaled to unit length first, and ties go to the lowest index (iCaRL's herding).
    """
    unit = F.normalize(features.detach().cpu().double()).numpy()
    mean, total = unit.mean(0), np.zeros(unit.shape[1])
    picks: list[int] = []
    for number in range(1, min(count, len(unit)) + 1):
        distances = np.square(mean - (total + unit) / number).sum(1)
        distances[picks] = np.inf
        picks.append(int(distances.argmin()))
        total += unit[picks[-1]]
    return picks


def quota(settings: Remembering, classes: int) -> int:
    """Exemplars per class. Slots that small classes leave unused are not handed on."""
    if settings.memory_budget is None:
        return settings.memory
    if settings.memory_budget < classes:
        raise TailwiseError(
            f"A memory budget of {settings.memory_budget} cannot hold one image of each of {classes} classes."
        )
    return settings.memory_budget // classes


def select(
    data: Examples, per_class: int, embed: Callable[[Examples], Tensor] | None, rng: np.random.Generator
) -> Examples:
    """At most `per_class` images of each class: herded on the features from `embed`, or else at random."""
    kept = []
    for rows in data.rows_by_class():
        if len(rows) <= per_class or per_class == 0:
            kept.append(rows[:per_class])
        elif embed is None:
            kept.append(rng.choice(rows, per_class, replace=False))
        else:
            kept.append(rows[herd(embed(data.select(rows)), per_class)])
    return data.select(np.concatenate(kept))
