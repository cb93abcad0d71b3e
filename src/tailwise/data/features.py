"""The cache of embeddings: files of fixed-size records, to each of which one process at a time appends.

A writer has a pair of files to itself, named after its machine, so no two machines ever share a lock or a file. All
of an encoder's files are read. A record has a checksum, so one that a crash or `forget` has wiped is simply absent.
"""

import hashlib
import platform
import zlib
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import IO, Self

import filelock
import numpy as np

from tailwise.common import files
from tailwise.data.images.decode import CACHE_VERSION
from tailwise.data.images.fingerprints import FINGERPRINT

_KEYS, _VALUES = ".keys", ".values"


def _record(width: int) -> np.dtype:
    return np.dtype([("checksum", "<u4"), ("mark", FINGERPRINT), ("vector", "<f4", (width,))])


def _short(key: bytes) -> int:
    return int(key[:15], 16)


def _checksum(key: bytes, record: np.void) -> int:
    return zlib.crc32(key + record.tobytes()[4:])


def _kind(path: Path) -> tuple[np.dtype, int]:
    """The type of the records in a file of keys' companion, and how many are whole in both."""
    kind = _record(int(path.stem.split("-")[-3]))
    try:
        return kind, min(path.stat().st_size // 8, path.with_suffix(_VALUES).stat().st_size // kind.itemsize)
    except FileNotFoundError:
        return kind, 0


class Features(ExitStack):
    """One encoder's embeddings, by a key in hex. It shows what the cache held when it was opened."""

    def __init__(self, identity: str) -> None:
        super().__init__()
        self._folder, self._stem = files.cache_folder() / "features", f"{CACHE_VERSION}-{identity}"
        self._records: list[np.ndarray] = []
        self._own: list[IO[bytes]] = []
        keys = [np.zeros(0, "<i8")]
        for path in self._folder.glob(f"{self._stem}-*{_KEYS}"):
            kind, length = _kind(path)
            if length:
                self._records.append(np.asarray(np.memmap(path.with_suffix(_VALUES), kind, "r", shape=length)))
                keys.append(np.fromfile(path, "<i8", length))
        self._starts, everything = np.cumsum(list(map(len, keys))), np.concatenate(keys)
        self._order = np.argsort(everything, kind="stable")
        self._keys = everything[self._order]

    def __enter__(self) -> Self:
        return self

    def get(self, key: bytes) -> tuple[np.ndarray, np.ndarray] | None:
        """The fingerprint and the embedding."""
        for position in self._order[slice(*self._keys.searchsorted([_short(key), _short(key) + 1]))]:
            file = self._starts.searchsorted(position, "right") - 1
            record = self._records[file][position - self._starts[file]].copy()
            if record["checksum"] == _checksum(key, record):
                return record["mark"], record["vector"]
        return None

    def add(self, keys: Sequence[bytes], marks: np.ndarray, vectors: np.ndarray) -> None:
        records = np.zeros(len(keys), _record(vectors.shape[1]))
        records["mark"], records["vector"] = marks, vectors
        records["checksum"] = list(map(_checksum, keys, records))
        self._own = self._own or self._claim(vectors.shape[1])
        for file, content in zip(self._own, (records, np.array(list(map(_short, keys)), "<i8")), strict=True):
            file.write(content.tobytes())
            file.flush()

    def _claim(self, width: int) -> list[IO[bytes]]:
        """The first pair of this machine's files that no other process is writing, open after its last whole record."""
        self._folder.mkdir(parents=True, exist_ok=True)
        machine = hashlib.sha256(platform.node().encode()).hexdigest()[:8]
        for number in count():
            path = self._folder / f"{self._stem}-{width}-{machine}-{number}{_KEYS}"
            with suppress(filelock.Timeout):
                self.enter_context(files.locked(path.with_suffix(".lock")))
                break
        (kind, length), opened = _kind(path), list[IO[bytes]]()
        for part, size in ((path.with_suffix(_VALUES), kind.itemsize), (path, 8)):
            part.touch()
            opened.append(self.enter_context(part.open("r+b")))
            opened[-1].seek(length * size)
        return opened


def forget(paths: Collection[Path], contents: Collection[bytes], pixels: Collection[bytes]) -> int:
    """Wipe the records of the files that have one of those hashes in any cache, and count them.

    A file of the cache that is laid out in another way cannot be searched, and is deleted.
    """
    opened = []
    for path in paths:
        if not path.name.startswith(f"{CACHE_VERSION}-"):
            path.unlink(missing_ok=True)
        elif path.suffix == _KEYS and (found := _kind(path))[1]:
            kind, length = found
            records = np.memmap(path.with_suffix(_VALUES), kind, "r+", shape=length)
            opened.append((records, np.memmap(path, "<i8", "r+", shape=length)))
    wanted, wiped = set(contents), 0
    for records, _ in opened if pixels else ():
        wanted.update(records["mark"]["content"][np.isin(records["mark"]["pixels"], list(pixels))].tolist())
    for records, keys in opened:
        rows = np.flatnonzero(np.isin(records["mark"]["content"], list(wanted - {b""})))
        records[rows], keys[rows], wiped = np.zeros((), records.dtype), 0, wiped + len(rows)
        records.flush()
    return wiped
