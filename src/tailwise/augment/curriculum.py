"""The Level of Learning: how strongly each class is augmented.

From "CUDA: Curriculum of Data Augmentation for Long-Tailed Recognition". Where its text and its code
differ, this follows the code; docs/curriculum.md lists the points.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike


class Curriculum:
    """One level per class, raised while the model still recognises the class and lowered when not.

    `levels` is a plain integer array and the only state. Set it and never call `update` for fixed
    levels. With `shared`, all classes have one level, probed on images drawn from the whole set.
    """

    def __init__(
        self,
        classes: int,
        *,
        probability: float = 0.5,
        threshold: float = 0.6,
        probe_size: int = 10,
        max_level: int = 10,
        shared: bool = False,
    ) -> None:
        self.levels = np.zeros(classes, dtype=np.int64)
        self.probability = probability
        self.threshold = threshold
        self.probe_size = probe_size
        self.max_level = max_level
        self.shared = shared

    def strengths(self, labels: ArrayLike, rng: np.random.Generator) -> np.ndarray:
        """For each image, its class's level with `probability`, and otherwise 0."""
        levels = self.levels[np.asarray(labels)]
        return levels * (rng.random(len(levels)) < self.probability)

    def update(
        self, labels: ArrayLike, predict: Callable[[np.ndarray, int], ArrayLike], rng: np.random.Generator
    ) -> None:
        """Move each level up or down by one. Call it before every epoch.

        `labels` are those of the whole training set. `predict(rows, strength)` returns the class that the
        model, in eval mode, gives each of those images after the training pipeline at that strength. It
        is called once per level, for all classes that have not yet failed. A class without images
        keeps its level.
        """
        labels = np.asarray(labels)
        groups = np.zeros_like(labels) if self.shared else labels
        levels = self.levels.max(keepdims=True) if self.shared else self.levels
        sizes = np.bincount(groups, minlength=len(levels))
        members, starts = np.argsort(groups, kind="stable"), sizes.cumsum() - sizes
        passing = sizes > 0
        for strength in range(levels.max() + 1):
            probed = np.flatnonzero(passing & (levels >= strength))
            if not len(probed):
                break
            draws = self.probe_size * (strength + 1)
            rows = members[starts[probed, None] + rng.integers(sizes[probed, None], size=(len(probed), draws))]
            correct = np.asarray(predict(rows.ravel(), strength)).reshape(rows.shape) == labels[rows]
            passing[probed] = correct.sum(1) / draws > self.threshold
        self.levels[:] = np.clip(levels + np.where(passing, 1, -1) * (sizes > 0), 0, self.max_level)
