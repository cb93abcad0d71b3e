"""The files of a model's folder that are named after their kind and their checksum."""

import hashlib
import io
import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from tailwise.common import files
from tailwise.store.migrations import FORMER_KINDS

DIGITS = 16
OF_IMAGES = (
    "samples",
    "shard",
    "answers",
    "logits",
    "barred",
    "thumbnails",
    "specimens",
    "decisions",
    "texts",
    *FORMER_KINDS,
)
_KINDS = "|".join(("weights", "backbone", "adapters", *OF_IMAGES))
NAME = rf"^({_KINDS})-[0-9a-f]{{{DIGITS}}}\.(safetensors|parquet|npy|json)$"
Stamp = tuple[str, int, int, int]
Emit = Callable[[IO[bytes]], object]


def is_part(name: str) -> bool:
    return bool(re.match(NAME, name))


def tells_of_images(name: str) -> bool:
    return is_part(name) and name.partition("-")[0] in OF_IMAGES


def _check(path: Path, checksum: str) -> None:
    if not path.stem.endswith(checksum[:DIGITS]):
        raise ValueError(f"{path.name} does not match its checksum")


def stamp(path: Path) -> Stamp:
    """It changes when the file is written to or replaced."""
    status = path.stat()
    return path.name, status.st_ino, status.st_size, status.st_mtime_ns


def verified(path: Path) -> Path:
    """Raises `ValueError` if the file is not as it was written."""
    with path.open("rb") as file:
        _check(path, hashlib.file_digest(file, "sha256").hexdigest())
    return path


def read(path: Path) -> tuple[bytes, str]:
    """The same, and its content and whole checksum."""
    content = path.read_bytes()
    _check(path, checksum := hashlib.sha256(content).hexdigest())
    return content, checksum


class _Hashing(io.RawIOBase):
    def __init__(self) -> None:
        self.digest, self._length = hashlib.sha256(), 0

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        self.digest.update(content)
        self._length += (length := memoryview(content).nbytes)
        return length

    def tell(self) -> int:
        return self._length


class Writer:
    """A part that the folder `beside` has already is shared by a hard link, which survives the other's deletion."""

    def __init__(self, folder: Path, beside: Path | None, stamps: Collection[Stamp] = ()) -> None:
        """`stamps` are those of files that have been checked already."""
        self._folder, self._beside, self._stamps, self.names = folder, beside, stamps, set[str]()

    def add(self, name: str, emit: Emit, checksum: str | None = None) -> str:
        """`name` is a kind and a suffix, between which the checksum goes. `emit` writes the same bytes at each call."""
        if checksum is None:
            sink: Any = _Hashing()
            emit(sink)
            checksum = sink.digest.hexdigest()
        path = self._folder / name.replace(".", f"-{checksum[:DIGITS]}.")
        if not self._is_there(path):
            with files.atomic(path) as file:
                emit(file)
        self.names.add(path.name)
        return path.name

    def add_bytes(self, name: str, content: bytes, checksum: str | None = None) -> str:
        return self.add(name, lambda file: file.write(content), checksum)

    def _is_there(self, path: Path) -> bool:
        with suppress(OSError, ValueError):
            if path.exists():
                return bool(verified(path))
            if self._beside:
                source = self._beside / path.name
                source = (source if stamp(source) in self._stamps else verified(source)).resolve()  # the hub has links
                self._folder.mkdir(parents=True, exist_ok=True)
                os.link(source, path)
                return True
        return False
