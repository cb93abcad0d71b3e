"""Decoding a listing once: into memory, or into a memory-mapped cache when it is large."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import IO, NamedTuple

import numpy as np

from tailwise import files, progress
from tailwise.data.depth import Unreadable
from tailwise.data.imageset import ImageSet
from tailwise.data.listing import Item, Listing
from tailwise.data.pictures import to_pixels
from tailwise.errors import TailwiseError
from tailwise.progress import log
from tailwise.settings import Framing

IN_MEMORY_BYTES = 2**30
CACHE_VERSION = 2  # raise it when `to_pixels` changes its results
_BLOCK_PIXELS = 2**22


class Block(NamedTuple):
    names: list[str]
    pixels: np.ndarray  # black where the image was unreadable
    errors: list[str | None]


def blocks(items: Iterable[Item], framing: Framing) -> Iterator[Block]:
    """Decode on all cores, a block at a time, so that memory does not grow with the number of images."""
    noted: dict[str, object] = {}

    def note(item: Item, remark: str) -> None:
        if noted.setdefault(remark, item) is item:
            log.warning(f"{item.name or 'An image'}: {remark}. Further images like it are not listed.")

    def attempt(item: Item) -> tuple[np.ndarray, str | None]:
        try:
            return to_pixels(item.content, framing, partial(note, item)), None
        except Unreadable as error:
            return np.zeros((framing.image_size, framing.image_size, 3), dtype=np.uint8), str(error)

    items, count = iter(items), min(256, max(8, _BLOCK_PIXELS // framing.image_size**2))
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        while block := list(islice(items, count)):
            pixels, errors = zip(*pool.map(attempt, block), strict=True)
            yield Block([item.name for item in block], np.stack(pixels), list(errors))


def decode(listing: Listing, framing: Framing, *, strict: bool = False) -> ImageSet:
    """The listing's images, but for those that `readable` leaves out."""
    shape = (len(listing), framing.image_size, framing.image_size, 3)
    if np.prod(shape) <= IN_MEMORY_BYTES:
        buffer = bytearray()
        failures = decode_into(buffer.extend, listing, framing)
        pixels = np.frombuffer(buffer, dtype=np.uint8).reshape(shape)
    else:
        pixels, failures = _cached(listing, shape, framing)
    images = replace(ImageSet.of(pixels, listing.labels, listing.classes), origin=listing)
    return images.select(readable(listing, failures, strict=strict))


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


def decode_into(write: Callable[[bytes], object], listing: Listing, framing: Framing) -> dict[int, str]:
    """Write the pixels in order, and return a message for each position that failed."""
    failures, done = {}, 0
    with progress.bar("Decoding images", len(listing)) as advance:
        for block in blocks(listing.source.fetch(listing.rows), framing):
            write(block.pixels.tobytes())
            for position, (name, error) in enumerate(zip(block.names, block.errors, strict=True), done):
                if error is not None:
                    failures[position] = f"{name}: {error}"
            done += len(block.names)
            advance(len(block.names))
    return failures


def _cached(listing: Listing, shape: tuple[int, ...], framing: Framing) -> tuple[np.ndarray, dict[int, str]]:
    """A cache file holds the pixels and then the failures as JSON, so that the two cannot part."""
    folder, length = files.cache_folder() / "decoded", int(np.prod(shape))
    folder.mkdir(parents=True, exist_ok=True)

    def fill(file: IO[bytes]) -> None:
        if shutil.disk_usage(folder).free < length:
            raise TailwiseError(
                f"The decoded images need {length / 1e9:.1f} GB in {folder}. Free some space, or set "
                "TAILWISE_CACHE to a folder on another disk."
            )
        file.write(json.dumps(decode_into(file.write, listing, framing)).encode())

    def mapped(file: IO[bytes]) -> tuple[np.ndarray, dict[int, str]]:
        file.seek(length)
        failures = {int(position): message for position, message in json.load(file).items()}
        return np.memmap(file, dtype=np.uint8, mode="r", shape=shape), failures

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
