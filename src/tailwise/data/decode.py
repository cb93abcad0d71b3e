"""Decoding a listing once: into memory, or into a memory-mapped cache when it is large."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import IO, NamedTuple

import numpy as np

from tailwise import files, progress
from tailwise.data.imageset import ImageSet
from tailwise.data.listing import Item, Listing
from tailwise.data.pictures import Unreadable, to_pixels
from tailwise.errors import TailwiseError
from tailwise.progress import log

IN_MEMORY_BYTES = 2**30
_CACHE_VERSION = 1  # raise it when `to_pixels` changes its results
_BLOCK = 256


class Block(NamedTuple):
    names: list[str]
    pixels: np.ndarray  # black where the image was unreadable
    errors: list[str | None]


def blocks(items: Iterable[Item], size: int) -> Iterator[Block]:
    """Decode on all cores, a block at a time, so that memory does not grow with the number of images."""

    def attempt(item: Item) -> tuple[np.ndarray, str | None]:
        try:
            return to_pixels(item.content, size), None
        except Unreadable as error:
            return np.zeros((size, size, 3), dtype=np.uint8), str(error)

    items = iter(items)
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        while block := list(islice(items, _BLOCK)):
            pixels, errors = zip(*pool.map(attempt, block), strict=True)
            yield Block([item.name for item in block], np.stack(pixels), list(errors))


def decode(listing: Listing, size: int, *, strict: bool = False) -> ImageSet:
    """The listing's images at `size`. Unreadable ones are named and left out, or refused if `strict`."""
    shape = (len(listing), size, size, 3)
    if np.prod(shape) <= IN_MEMORY_BYTES:
        buffer = bytearray()
        failures = _decode_into(buffer.extend, listing, size)
        pixels = np.frombuffer(buffer, dtype=np.uint8).reshape(shape)
    else:
        pixels, failures = _cached(listing, shape)

    messages = list(failures.values())
    if messages and len(messages) == len(listing):
        raise TailwiseError(f"None of the {len(listing):,} images can be read. The first is {messages[0]}.")
    for message in messages[:20]:
        log.warning(f"Cannot read {message}.")
    if messages and strict:
        raise TailwiseError(f"{len(messages):,} of {len(listing):,} images cannot be read.")
    if messages:
        log.warning(f"Skipping {len(messages):,} of {len(listing):,} images that cannot be read.")
    readable = np.delete(np.arange(len(listing)), list(failures))
    return ImageSet.of(pixels, listing.labels, listing.classes).select(readable)


def _decode_into(write: Callable[[bytes], object], listing: Listing, size: int) -> dict[int, str]:
    """Write the pixels in order, and return a message for each position that failed."""
    failures, done = {}, 0
    with progress.bar("Decoding images", len(listing)) as advance:
        for block in blocks(listing.source.fetch(listing.rows), size):
            write(block.pixels.tobytes())
            for position, (name, error) in enumerate(zip(block.names, block.errors, strict=True), done):
                if error is not None:
                    failures[position] = f"{name}: {error}"
            done += len(block.names)
            advance(len(block.names))
    return failures


def _cached(listing: Listing, shape: tuple[int, ...]) -> tuple[np.ndarray, dict[int, str]]:
    """A cache file holds the pixels and then the failures as JSON, so that the two cannot part."""
    folder, length = files.cache_folder() / "decoded", int(np.prod(shape))
    folder.mkdir(parents=True, exist_ok=True)

    def fill(file: IO[bytes]) -> None:
        if shutil.disk_usage(folder).free < length:
            raise TailwiseError(
                f"The decoded images need {length / 1e9:.1f} GB in {folder}. Free some space, or set "
                "TAILWISE_CACHE to a folder on another disk."
            )
        file.write(json.dumps(_decode_into(file.write, listing, shape[1])).encode())

    def mapped(file: IO[bytes]) -> tuple[np.ndarray, dict[int, str]]:
        file.seek(length)
        failures = {int(position): message for position, message in json.load(file).items()}
        return np.memmap(file, dtype=np.uint8, mode="r", shape=shape), failures

    stamp = listing.source.stamp()
    if stamp is None:
        with tempfile.TemporaryFile(dir=folder) as scratch:
            fill(scratch)
            return mapped(scratch)
    key = hashlib.sha256(f"{_CACHE_VERSION} {stamp} {shape}".encode() + listing.rows.tobytes()).hexdigest()
    path = folder / f"{key[:32]}.pixels"
    if not path.exists() or path.stat().st_size <= length:
        with files.atomic(path) as file:
            fill(file)
    with path.open("rb") as file:
        return mapped(file)
