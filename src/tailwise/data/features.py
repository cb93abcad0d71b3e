"""Turning a listing into a frozen backbone's features, through a cache that is keyed by image content."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import numpy as np

from tailwise import files, progress
from tailwise.data.decode import CACHE_VERSION, blocks, readable
from tailwise.data.digest import content_key
from tailwise.data.imageset import ImageSet
from tailwise.data.listing import Listing
from tailwise.errors import TailwiseError
from tailwise.settings import Framing


def extract(
    listing: Listing, framing: Framing, embed: Callable[[np.ndarray], np.ndarray], identity: str, *, strict: bool
) -> ImageSet:
    """`embed` maps pixels to features, and `identity` changes whenever its results would.

    The cache is written block by block, so an interrupted extraction goes on where it stopped.
    """
    path = files.cache_folder() / "features" / f"{CACHE_VERSION}-{identity}.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True)
    keys = [content_key(item, framing) for item in listing.source.fetch(listing.rows)]
    try:
        with closing(sqlite3.connect(path, timeout=60)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB)")
            failures = _fill(cache, listing, keys, framing, embed)
            values = [None if position in failures else _look_up(cache, key) for position, key in enumerate(keys)]
    except sqlite3.Error as error:
        raise TailwiseError(f"Cannot use the feature cache {path}: {error}. It is safe to delete.") from error
    listing = listing.select(readable(listing, failures, strict=strict))
    features = np.stack([np.frombuffer(value, dtype=np.float32) for value in values if value is not None])
    return replace(ImageSet.of(features, listing.labels, listing.classes), origin=listing)


def _look_up(cache: sqlite3.Connection, key: bytes | None) -> bytes | None:
    row = cache.execute("SELECT value FROM features WHERE key = ?", [key]).fetchone()
    return row and row[0]


def _fill(
    cache: sqlite3.Connection,
    listing: Listing,
    keys: list[bytes | None],
    framing: Framing,
    embed: Callable[[np.ndarray], np.ndarray],
) -> dict[int, str]:
    """Add the features that the cache lacks, and return a message for each position that is unreadable."""
    missing = [position for position, key in enumerate(keys) if _look_up(cache, key) is None]
    failures, positions = {}, iter(missing)
    if count := sum(keys[position] is not None for position in missing):
        progress.log.info(f"Extracting the features of {count:,} images. They are cached for later runs.")
    with progress.bar("Extracting features", len(missing)) as advance:
        for block in blocks(listing.source.fetch(listing.rows[missing]), framing):
            good = {}
            for row, (name, error, position) in enumerate(zip(block.names, block.errors, positions, strict=False)):
                if error is None and keys[position] is not None:
                    good[row] = keys[position]
                else:
                    failures[position] = f"{name}: {error or 'damaged'}"
            if good:
                values = (features.tobytes() for features in embed(block.pixels[list(good)]))
                with cache:
                    cache.executemany("REPLACE INTO features VALUES (?, ?)", zip(good.values(), values, strict=True))
            advance(len(block.names))
    return failures
