"""Turning a listing into a fixed encoder's embeddings, in one pass and through a cache that is keyed by content."""

import hashlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tailwise.common import arrays, progress, ranks
from tailwise.data.features import Features
from tailwise.data.images import fingerprints
from tailwise.data.images.crops import Box, as_bytes
from tailwise.data.images.decode import Decoder, in_threads, readable
from tailwise.data.images.depth import Unreadable
from tailwise.data.images.fingerprints import FINGERPRINT
from tailwise.data.listing import Item, Listing
from tailwise.settings import Framing

Embed = Callable[[np.ndarray], np.ndarray]  # from pixels


class _Read(NamedTuple):
    mark: np.ndarray
    values: np.ndarray  # its embedding if it is cached, and else its pixels
    key: bytes | None  # under which it is still to be cached


class _Part(NamedTuple):
    positions: list[int]
    marks: list[np.ndarray]
    vectors: list[np.ndarray]
    failures: dict[int, str]


def embedded(
    listing: Listing, framing: Framing, embed: Embed, identity: str, strict: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The positions of the readable images, their fingerprints and their embeddings.

    `identity` changes whenever the results of `embed` would. The cache is written block by block, so an interrupted
    extraction goes on where it stopped. Each rank reads and caches its own share of the images.
    """
    marks, vectors, failures = arrays.empty((len(listing),), FINGERPRINT), np.zeros(0), dict[int, str]()
    with Features(identity) as cache, progress.bar("Extracting features", len(listing)) as advance:
        for parts in ranks.in_step(_extracted(listing, framing, embed, cache)):
            for part in parts:
                if part.positions:
                    if not vectors.size:
                        vectors = arrays.empty((len(listing), len(part.vectors[0])), np.float32)
                    marks[part.positions], vectors[part.positions] = np.stack(part.marks), np.stack(part.vectors)
                failures |= part.failures
                advance(len(part.positions) + len(part.failures))
    kept = readable(listing, dict(sorted(failures.items())), strict=strict)
    return (kept, arrays.taken(marks, kept), arrays.taken(vectors, kept)) if failures else (kept, marks, vectors)


def _extracted(listing: Listing, framing: Framing, embed: Embed, cache: Features) -> Iterator[_Part]:
    decoder, depth = Decoder(framing, identify=True), f"{framing.pixel_range} {framing.unit_floats}".encode()

    def key(content: bytes, is_deep: bool, box: Box | None) -> bytes:
        more = depth * is_deep + (as_bytes(box) if box else b"")
        return hashlib.sha256(content + more).hexdigest().encode() if more else content

    def cached(content: bytes | None, box: Box | None) -> _Read | None:
        found = (cache.get(key(content, False, box)) or cache.get(key(content, True, box))) if content else None
        return _Read(*found, None) if found else None

    def read(item: Item) -> _Read | str:
        if found := cached(of_file := fingerprints.of_file(content := item.read()), item.box):
            return found
        try:
            pixels, mark = decoder(item.name, content, of_file)
        except Unreadable as error:
            return f"{item.name}: {error}"
        own = mark["content"].item()
        return cached(None if of_file else own, item.box) or _Read(
            mark, pixels, key(own, mark["is_deep"].item(), item.box)
        )

    positions, is_first = np.arange(len(listing))[ranks.rank() :: ranks.count()], True
    waiting = iter(positions.tolist())
    for block in in_threads(read, listing.source.fetch(listing.rows[positions]), framing):
        results = {position: result for result, position in zip(block, waiting, strict=False)}
        good = {position: result for position, result in results.items() if not isinstance(result, str)}
        if fresh := {position: result for position, result in good.items() if result.key}:
            if is_first:
                progress.log.info("Extracting the features of new images. They are cached for later runs.")
            is_first, marks = False, np.stack([result.mark for result in fresh.values()])
            vectors = embed(np.stack([result.values for result in fresh.values()]))
            cache.add([result.key or b"" for result in fresh.values()], marks, vectors)
            good |= {position: _Read(marks[row], vectors[row], None) for row, position in enumerate(fresh)}
        failures = {position: result for position, result in results.items() if isinstance(result, str)}
        yield _Part(list(good), [one.mark for one in good.values()], [one.values for one in good.values()], failures)
