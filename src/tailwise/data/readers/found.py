"""What a reader returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tailwise.common.errors import TailwiseError
from tailwise.data.listing import Listing


@dataclass(frozen=True)
class Found:
    splits: dict[str, Listing]  # "train", "validation" and "test", or the one named "all"
    about: str  # the form, and which columns or folders meant what
    is_typed: bool = False  # whether people typed each label, and so may have spelt one class in several ways
    used: frozenset[str] = frozenset()  # the settings of `Reading` that this form heeds, beside those that all do
    label_files: Sequence[Path] = ()
    unused: Sequence[Path] = ()  # the other files in its folder


class NoGroups(TailwiseError):
    """The data lacks the group column."""


class NoSplits(TailwiseError):
    """The data lacks the split column."""


class AreSeveral(TailwiseError):
    """The data has several labels an image, so all of it must be read that way."""

    def __init__(self, where: str, separator: str | None = None) -> None:
        super().__init__(f"{where} has several labels an image")
        self.separator = separator


def by_split(listing: Listing, marks: Sequence[str | None]) -> dict[str, Listing]:
    """`marks` has a split for each image of the listing's source. Where some have one, the others are for training."""
    if not any(marks):
        return {"all": listing}
    own = np.array([mark or "train" for mark in marks])[listing.rows]
    splits = {split: listing.select(own == split) for split in ("train", "validation", "test")}
    return {split: part.without_empty_classes() for split, part in splits.items() if len(part)}
