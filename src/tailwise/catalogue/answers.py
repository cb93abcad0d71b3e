"""What a network says of labelled images that it has not learnt. Every score and calibration is read from this."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from tailwise.catalogue.samples import Samples
from tailwise.common import arrays


@dataclass(frozen=True, eq=False)
class Answers:
    of: Samples
    rows: np.ndarray  # those that have an answer
    logits: np.ndarray
    distances: np.ndarray
    clusters: np.ndarray  # images that resemble each other, and so are not independent evidence
    unknown_labels: Mapping[str, int] = field(
        default_factory=dict
    )  # how many were left out, by a label that is no class
    already_learnt: int = 0  # and how many because the model has learnt them
    is_learnt: bool = False  # whether it has learnt some that are scored, because the user asked for all

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def samples(self) -> Samples:
        return self.of.select(self.rows)

    @cached_property
    def labels(self) -> np.ndarray:
        return self.of.labels[self.rows]

    def select(self, mask: np.ndarray) -> Self:
        if mask.all():
            return self
        logits = arrays.taken(self.logits, np.flatnonzero(mask))
        return replace(
            self, rows=self.rows[mask], logits=logits, distances=self.distances[mask], clusters=self.clusters[mask]
        )

    def preferring(self, mask: np.ndarray) -> Self:
        """Those in the `mask`, and all of a class that has none there."""
        return self.select(preferred(self.labels, mask))

    def among(self, samples: Samples, is_left: np.ndarray) -> Self:
        """For `samples` that are those rows of `of` of which the mask `is_left` is true."""
        left = self.select(is_left[self.rows])
        return replace(left, of=samples, rows=(is_left.cumsum() - 1)[left.rows])


def preferred(labels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The `mask`, widened to all of a class that has no row in it."""
    return mask | ~np.isin(labels, labels[mask])
