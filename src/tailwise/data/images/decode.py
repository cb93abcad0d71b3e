"""Decoding a listing once: into memory, or into a memory-mapped cache when it is large."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from itertools import islice
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np

from tailwise.common import files, progress
from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.data.examples import Examples, ImageSet
from tailwise.data.images import fingerprints
from tailwise.data.images.crops import Box
from tailwise.data.images.depth import Unreadable
from tailwise.data.images.fingerprints import FINGERPRINT
from tailwise.data.images.pictures import Trace, squared, to_picture
from tailwise.data.listing import Item, Listing
from tailwise.settings import Framing

IN_MEMORY_BYTES = 2**30
CACHE_VERSION = 5  # raise it when the pixels or the fingerprints change
_BLOCK_PIXELS = 2**22
_BLANK = np.zeros((), FINGERPRINT)
Result = TypeVar("Result")
_Cached = tuple[np.ndarray, np.ndarray, dict[int, str]]


class Block(NamedTuple):
    names: list[str]
    pixels: np.ndarray  # black where the image was unreadable
    errors: list[str | None]
    fingerprints: np.ndarray
    boxes: list[Box | None]


class Decoder:
    """Decodes one image at a time, from any thread. A remark is logged for the first image that it concerns."""

    def __init__(self, framing: Framing, *, identify: bool) -> None:
        self._framing, self._identify, self._noted = framing, identify, dict[str, object]()

    def __call__(self, name: str, content: Any, of_content: bytes | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The pixels and the fingerprint, or `Unreadable` is raised. `of_content` is the file's hash, if known."""

        def note(remark: str) -> None:
            if self._noted.setdefault(remark, note) is note:
                log.warning(f"{name or 'An image'}: {remark}. Further images like it are not listed.")

        trace = Trace() if self._identify else None
        pixels = squared(picture := to_picture(content, self._framing, note, trace), self._framing)
        if trace is None:
            return pixels, _BLANK
        return pixels, fingerprints.take(of_content or fingerprints.of_file(content), picture, pixels, trace)


def in_threads(work: Callable[[Item], Result], items: Iterable[Item], framing: Framing) -> Iterator[list[Result]]:
    """On all cores, a block at a time, so that memory does not grow with the number of images."""
    items, count = iter(items), min(256, max(8, _BLOCK_PIXELS // framing.image_size**2))
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:

        def begin() -> list[Future[Result]]:
            return [pool.submit(copy_context().run, work, item) for item in islice(items, count)]

        following = begin()
        while block := following:
            results = [future.result() for future in block]
            following = begin()  # while the caller works on this block
            yield results


def blocks(items: Iterable[Item], framing: Framing, *, identify: bool = False) -> Iterator[Block]:
    """The images' pixels, and their fingerprints if it is to `identify` them."""
    decoder, black = Decoder(framing, identify=identify), np.zeros((*[framing.image_size] * 2, 3), dtype=np.uint8)

    def attempt(item: Item) -> tuple[str, np.ndarray, np.ndarray, str | None, Box | None]:
        try:
            return item.name, *decoder(item.name, item.read()), None, item.box
        except Unreadable as error:
            return item.name, black, _BLANK, str(error), item.box

    for block in in_threads(attempt, items, framing):
        names, pixels, marks, errors, boxes = zip(*block, strict=True)
        yield Block(list(names), np.stack(pixels), list(errors), np.stack(marks), list(boxes))


def readable_pixels(items: Iterable[Item], framing: Framing) -> np.ndarray:
    """Of a few images, for a check. Whatever cannot be read will be reported when all are decoded."""
    return np.concatenate([block.pixels[[error is None for error in block.errors]] for block in blocks(items, framing)])


def decode(listing: Listing, framing: Framing, *, strict: bool = False) -> tuple[Examples, np.ndarray]:
    """The `readable` images, whose rows are their positions in `listing`, and their fingerprints."""
    shape = (len(listing), framing.image_size, framing.image_size, 3)
    if np.prod(shape) <= IN_MEMORY_BYTES:
        buffer = bytearray()
        marks, failures = decode_into(lambda block: buffer.extend(block.tobytes()), listing, framing)
        pixels = np.frombuffer(buffer, dtype=np.uint8).reshape(shape)
    else:
        pixels, marks, failures = _cached(listing, shape, framing)
    kept = readable(listing, failures, strict=strict)
    return ImageSet.of(pixels, listing.labels, listing.classes).select(kept), marks[kept]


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
