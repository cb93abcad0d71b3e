"""A look at some of the images before the long work. Their files stay on the shelf, and are not read again."""

import numpy as np

from tailwise.common.progress import log
from tailwise.data.images.pictures import opens, size_of
from tailwise.data.listing import Files, Listing
from tailwise.data.shelves import SHELF_BYTES

_MEASURED, _MUCH = 32, 6  # images; and how many times they may be shrunk without a word
_OF_OTHERS = 256  # images that are not files of their own


def sample(listing: Listing) -> np.ndarray:
    """A mask of as many files as the shelf holds, taken from the classes in turn, and of all that are missing."""
    if not isinstance(listing.source, Files):
        return np.arange(len(listing)) < _OF_OTHERS
    sizes, order = np.zeros(len(listing), dtype=np.int64), listing.in_turns(listing.counts)
    for position, row in enumerate(listing.rows.tolist()):
        sizes[position] = listing.source.shelf.size(listing.source.paths[row])
    is_taken = sizes == 0
    is_taken[order[sizes[order].cumsum() <= SHELF_BYTES]] = True
    return is_taken


def openable(listing: Listing) -> np.ndarray:
    """A mask of the files that begin as images do. Outside the `sample`, only a class that has a bad one is opened."""
    is_sound = np.ones(len(listing), dtype=bool)
    if not isinstance(listing.source, Files):
        return is_sound

    def look_at(rows: np.ndarray) -> None:
        is_sound[rows] = [opens(item.read()) for item in listing.source.fetch(listing.rows[rows])]

    look_at(is_taken := sample(listing))
    look_at(~is_taken & np.isin(listing.labels, listing.labels[~is_sound]))
    return is_sound


def tell_of_shrinking(listing: Listing, side: int) -> None:
    """Where the images are so much larger than the `side` that a model sees that a small defect would vanish."""
    if not isinstance(listing.source, Files):
        return
    rows = listing.rows[sample(listing)]
    sizes = (size_of(item.read()) for item in listing.source.fetch(rows[:: 1 + len(rows) // _MEASURED]))
    if (factor := np.median([max(size) for size in sizes if size] or [0]) / side) >= _MUCH:
        log.warning(
            f"The images are shrunk {factor:.0f} times, to {side} pixels, which erases details of under about "
            f"{factor:.0f} pixels. If those decide the class, train on boxes around them, or on tiles."
        )
