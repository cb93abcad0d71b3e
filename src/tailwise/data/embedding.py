"""Turning a listing into a fixed encoder's embeddings, through a cache that is keyed by image content."""

import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from tailwise.common import files, progress, ranks
from tailwise.common.errors import TailwiseError
from tailwise.data import fingerprints
from tailwise.data.decode import CACHE_VERSION, Loaded, blocks, readable
from tailwise.data.examples import Embeddings
from tailwise.data.fingerprints import FINGERPRINT
from tailwise.data.listing import Listing
from tailwise.settings import Framing

Embed = Callable[[np.ndarray], np.ndarray]  # from pixels


def embed_listing(listing: Listing, framing: Framing, embed: Embed, identity: str, *, strict: bool) -> Loaded:
    """`identity` changes whenever the results of `embed` would.

    The cache is written block by block, so an interrupted extraction goes on where it stopped.
    """
    path = files.cache_folder() / "features" / f"{CACHE_VERSION}-{identity}.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True)
    keys = [fingerprints.of_content(item.content, framing) for item in listing.source.fetch(listing.rows)]
    try:
        with closing(sqlite3.connect(path, timeout=60)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, fingerprint BLOB, value BLOB)")
            kept = readable(listing, _fill(cache, listing, keys, framing, embed), strict=strict)
            marks, vectors = bytearray(), bytearray()
            for position in kept:
                mark, vector = _look_up(cache, keys[position])
                marks += mark
                vectors += vector
    except sqlite3.Error as error:
        raise TailwiseError(
            f"Cannot use the feature cache {path}: {error}. Delete it, or set TAILWISE_CACHE to a local disk."
        ) from error
    listing = listing.select(kept)
    embeddings = Embeddings.of(
        np.frombuffer(vectors, np.float32).reshape(len(kept), -1), listing.labels, listing.classes
    )
    return Loaded.of(listing, replace(embeddings, encoder=identity), np.frombuffer(marks, FINGERPRINT))


def keys_of(path: Path, pixels: Collection[bytes]) -> list[bytes]:
    """The keys, in one encoder's cache, of every file that has one of those hashes of its pixels."""
    if not path.name.startswith(f"{CACHE_VERSION}-"):  # the others have no fingerprints
        return []
    wanted = set(pixels)
    with closing(sqlite3.connect(path, timeout=60)) as cache:
        rows = cache.execute("SELECT key, fingerprint FROM features")
        return [key for key, mark in rows if np.frombuffer(mark, FINGERPRINT)["pixels"][0] in wanted]


def forget(path: Path, keys: Iterable[bytes]) -> int:
    """Remove some images from one encoder's cache, down to the file's free pages, and return how many it had."""
    with closing(sqlite3.connect(path, timeout=60)) as cache:
        with cache:  # the first version of the cache kept its keys as raw bytes
            spellings = [(key, bytes.fromhex(key.decode())) for key in keys]
            count = cache.executemany("DELETE FROM features WHERE key IN (?, ?)", spellings).rowcount
        if count:
            cache.execute("VACUUM")
    return count


def _look_up(cache: sqlite3.Connection, key: bytes | None) -> tuple[bytes, bytes]:
    return cache.execute("SELECT fingerprint, value FROM features WHERE key = ?", [key]).fetchone()


def _fill(
    cache: sqlite3.Connection, listing: Listing, keys: list[bytes | None], framing: Framing, embed: Embed
) -> dict[int, str]:
    """Add the embeddings that the cache lacks, and return a message for each position that is unreadable."""
    lacking = [position for position, key in enumerate(keys) if _look_up(cache, key) is None]
    missing, failures = sorted(set().union(*ranks.gathered(lacking))), dict[int, str]()  # each machine has its cache
    if count := sum(keys[position] is not None for position in missing):
        progress.log.info(f"Extracting the features of {count:,} images. They are cached for later runs.")
    own = missing[ranks.rank() :: ranks.count()]
    with progress.bar("Extracting features", len(missing)) as advance:
        for parts in ranks.in_step(_extracted(listing, own, keys, framing, embed)):
            for rows, failed in parts:
                if ranks.local_rank() == 0 or ranks.count() == 1:
                    with cache:
                        cache.executemany("REPLACE INTO features VALUES (?, ?, ?)", rows)
                failures |= failed
                advance(len(rows) + len(failed))
    ranks.wait()
    return dict(sorted(failures.items()))


def _extracted(
    listing: Listing, positions: list[int], keys: list[bytes | None], framing: Framing, embed: Embed
) -> Iterator[tuple[list[tuple[bytes | None, bytes, bytes]], dict[int, str]]]:
    """For each block, the cache's new rows and the failures."""
    waiting = iter(positions)
    for block in blocks(listing.source.fetch(listing.rows[positions]), framing, identify=True):
        good, failures = {}, {}
        for row, (name, error, position) in enumerate(zip(block.names, block.errors, waiting, strict=False)):
            if error is None and keys[position] is not None:
                good[row] = keys[position]
            else:
                failures[position] = f"{name}: {error or 'damaged'}"
        vectors = embed(block.pixels[list(good)]) if good else ()
        rows = zip(good.values(), block.fingerprints[list(good)], vectors, strict=True)
        yield [(key, mark.tobytes(), vector.tobytes()) for key, mark, vector in rows], failures
