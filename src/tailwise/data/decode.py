"""Decoding a listing once: into memory, or into a memory-mapped cache when it is large."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import IO, Any, NamedTuple

import numpy as np

from tailwise.common import files, progress
from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.data import fingerprints
from tailwise.data.catalogue import Catalogue
from tailwise.data.depth import Unreadable
from tailwise.data.examples import Examples, ImageSet
from tailwise.data.fingerprints import FINGERPRINT
from tailwise.data.listing import Item, Listing
from tailwise.data.pictures import squared, to_picture
from tailwise.settings import Framing

IN_MEMORY_BYTES = 2**30
CACHE_VERSION = 3  # raise it when `to_pixels` changes its results
_BLOCK_PIXELS = 2**22
_Cached = tuple[np.ndarray, np.ndarray, dict[int, str]]


class Block(NamedTuple):
    names: list[str]
    pixels: np.ndarray  # black where the image was unreadable
    errors: list[str | None]
    fingerprints: np.ndarray


class Loaded(NamedTuple):
    """The readable images of a listing. A row's slot is its position in `listing`, which can fetch it again."""

    catalogue: Catalogue
    listing: Listing

    @classmethod
    def of(cls, listing: Listing, examples: Examples, marks: np.ndarray) -> "Loaded":
        """`marks` are the fingerprints of `examples`, whose rows are their positions in `listing`."""
        rows = listing.rows[examples.rows]
        groups = [""] * len(rows) if listing.groups is None else listing.groups[rows].tolist()
        return cls(Catalogue.of(examples, marks, listing.source.names(rows), groups), listing)


def blocks(items: Iterable[Item], framing: Framing, *, identify: bool = False) -> Iterator[Block]:
    """Decode on all cores, a block at a time, so that memory does not grow with the number of images."""
    noted: dict[str, object] = {}
    black, blank = np.zeros((framing.image_size, framing.image_size, 3), dtype=np.uint8), np.zeros((), FINGERPRINT)

    def note(item: Item, remark: str) -> None:
        if noted.setdefault(remark, item) is item:
            log.warning(f"{item.name or 'An image'}: {remark}. Further images like it are not listed.")

    def attempt(item: Item) -> tuple[np.ndarray, str | None, np.ndarray]:
        try:
            picture = to_picture(item.content, framing, partial(note, item))
        except Unreadable as error:
            return black, str(error), blank
        pixels = squared(picture, framing)
        return pixels, None, fingerprints.take(item.content, picture, pixels) if identify else blank

    items, count = iter(items), min(256, max(8, _BLOCK_PIXELS // framing.image_size**2))
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:

        def begin() -> list[tuple[str, Future[Any]]]:
            return [(item.name, pool.submit(attempt, item)) for item in islice(items, count)]

        following = begin()
        while block := following:
            pixels, errors, marks = zip(*(future.result() for _, future in block), strict=True)
            following = begin()  # while the caller works on this block
            yield Block([name for name, _ in block], np.stack(pixels), list(errors), np.stack(marks))


def readable_pixels(items: Iterable[Item], framing: Framing) -> np.ndarray:
    """Of a few images, for a check. Whatever cannot be read will be reported when all are decoded."""
    return np.concatenate([block.pixels[[error is None for error in block.errors]] for block in blocks(items, framing)])


def decode(listing: Listing, framing: Framing, *, strict: bool = False) -> Loaded:
    """The listing's images, but for those that `readable` leaves out."""
    shape = (len(listing), framing.image_size, framing.image_size, 3)
    if np.prod(shape) <= IN_MEMORY_BYTES:
        buffer = bytearray()
        marks, failures = decode_into(lambda block: buffer.extend(block.tobytes()), listing, framing)
        pixels = np.frombuffer(buffer, dtype=np.uint8).reshape(shape)
    else:
        pixels, marks, failures = _cached(listing, shape, framing)
    kept = readable(listing, failures, strict=strict)
    return Loaded.of(listing, ImageSet.of(pixels, listing.labels, listing.classes).select(kept), marks[kept])


def readable(listing: Listing, failures: dict[int, str], *, strict: bool) -> np.ndarray:
    """The positions that did not fail. The others are named and left out, or refused if `strict`."""
    messages = list(failures.values())
    if messages and len(messages) == len(listing):
        raise TailwiseError(f"None of the {len(listing):,} images can be read. The first is {messages[0]}.")
    for message in messages[:20]:
        log.warning(f"Cannot read {message}.")
    if messages and strict:
        raise TailwiseError(f"{len(messages):,} of {len(listing):,} images cannot be read.")
    if messages:
        log.warning(
            f"Skipping {len(messages):,} of {len(listing):,} images that cannot be read; `tailwise inspect` lists them."
        )
    return np.delete(np.arange(len(listing)), list(failures))


def decode_into(
    write: Callable[[np.ndarray], object], listing: Listing, framing: Framing
) -> tuple[np.ndarray, dict[int, str]]:
    """Write the pixels in order, and return the fingerprints, and a message for each position that failed."""
    failures, marks, done = {}, [], 0
    with progress.bar("Decoding images", len(listing)) as advance:
        for block in blocks(listing.source.fetch(listing.rows), framing, identify=True):
            marks.append(block.fingerprints)
            write(block.pixels)
            for position, (name, error) in enumerate(zip(block.names, block.errors, strict=True), done):
                if error is not None:
                    failures[position] = f"{name}: {error}"
            done += len(block.names)
            advance(len(block.names))
    return np.concatenate(marks), failures


def _cached(listing: Listing, shape: tuple[int, ...], framing: Framing) -> _Cached:
    """A cache file holds the pixels, the fingerprints and then the failures as JSON, so that they cannot part."""
    folder, length = files.cache_folder() / "decoded", int(np.prod(shape))
    folder.mkdir(parents=True, exist_ok=True)

    def fill(file: IO[bytes]) -> None:
        if shutil.disk_usage(folder).free < length:
            raise TailwiseError(
                f"The decoded images need {length / 1e9:.1f} GB in {folder}. Free some space, or set "
                "TAILWISE_CACHE to a folder on another disk."
            )
        marks, failures = decode_into(lambda block: file.write(block.tobytes()), listing, framing)
        file.write(marks.tobytes() + json.dumps(failures).encode())

    def mapped(file: IO[bytes]) -> _Cached:
        file.seek(length)
        marks = np.frombuffer(file.read(shape[0] * FINGERPRINT.itemsize), FINGERPRINT)
        failures = {int(position): message for position, message in json.load(file).items()}
        return np.memmap(file, dtype=np.uint8, mode="r", shape=shape), marks, failures

    stamp = listing.source.stamp()
    if stamp is None:
        files.check_writable(folder)
        with tempfile.TemporaryFile(dir=folder) as scratch:
            fill(scratch)
            return mapped(scratch)
    key = hashlib.sha256(
        f"{CACHE_VERSION} {stamp} {framing.part(Framing)}".encode() + listing.rows.tobytes()
    ).hexdigest()
    path = folder / f"{key[:32]}.pixels"
    if not path.exists() or path.stat().st_size <= length:
        with files.atomic(path) as file:
            fill(file)
    with path.open("rb") as file:
        return mapped(file)
