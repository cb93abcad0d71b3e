"""Telling a few unreadable images, which can be skipped, from so many that the model or its score would change."""

import numpy as np

from tailwise.common.errors import TailwiseError, some
from tailwise.data.listing import Labelled

_OF_CLASS, _FEW_OF_CLASS = 0.2, 2
_OF_ALL, _FEW_OF_ALL = 0.1, 9


def are_serious(counts: np.ndarray, lost: np.ndarray) -> np.ndarray:
    """A mask of the classes that lose too many: half, or over a fifth, or any where over a tenth of all are lost."""
    is_widespread = lost.sum() > max(_FEW_OF_ALL, _OF_ALL * counts.sum())
    return (lost > 0) & ((2 * lost >= counts) | (lost > np.maximum(_FEW_OF_CLASS, _OF_CLASS * counts)) | is_widespread)


def check(given: Labelled, readable: np.ndarray) -> None:
    """`readable` counts the images of each class that are left."""
    counts, lost = given.counts, given.counts - readable
    if len(harmed := np.flatnonzero(are_serious(counts, lost))) and readable.any():
        worst = harmed[np.argsort(-lost[harmed] / counts[harmed], kind="stable")]
        listed = some([f"{lost[label]:,} of {counts[label]:,} of {given.classes[label]!r}" for label in worst], 3)
        raise TailwiseError(
            f"{lost.sum():,} of {len(given):,} images cannot be read, which would change the result: {listed}. "
            "`tailwise inspect` says why. Mend them, or pass --skip-unreadable to go on without them."
        )
