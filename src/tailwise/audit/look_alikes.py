"""Finding the photos of a class that are too alike to count as separate evidence: a burst, or one shelf."""

import numpy as np

from tailwise.audit import copies
from tailwise.data.catalogue import Catalogue


def clusters(catalogue: Catalogue) -> np.ndarray:
    """A number for each row, shared by those that must stay on one side of a split."""
    entries = catalogue.entries
    return copies.components(len(entries), copies.equal(copies.alike(entries) + 1), copies.equal(entries["group"]))
