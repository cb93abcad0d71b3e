"""A look at some of the images before the long work. Their files stay on the shelf, and are not read again."""

from contextlib import suppress

import numpy as np

from tailwise.data.images.pictures import opens
from tailwise.data.listing import SHELF_BYTES, Files, Listing

_OF_OTHERS = 256  # images that are not files of their own


def sample(listing: Listing) -> np.ndarray:
    """A mask of as many files as the shelf holds, taken from the classes in turn, and of all that are missing."""
    if not isinstance(listing.source, Files):
        return np.arange(len(listing)) < _OF_OTHERS
    sizes, order = np.zeros(len(listing), dtype=np.int64), listing.in_turns(listing.counts)
    for position, row in enumerate(listing.rows.tolist()):
        with suppress(OSError, ValueError):
            sizes[position] = listing.source.paths[row].stat().st_size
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
