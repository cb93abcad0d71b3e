"""Writing files so that an interruption or a full disk leaves the old content or the new, never a part."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import platformdirs

from tailwise.errors import TailwiseError

PARTIAL = ".tailwise-*.partial"


@contextmanager
def atomic(path: Path, start: bytes = b"") -> Iterator[IO[bytes]]:
    """Open a temporary file that takes the place of `path` once it is whole and on the disk.

    `start` is written before the block begins, so a full disk shows before the block does anything.
    """
    partial = path.with_name(PARTIAL.replace("*", uuid.uuid4().hex))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(start)
                file.flush()
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise TailwiseError(f"Cannot write {path}: {error.strerror or error}.") from error


def write(path: Path, content: bytes) -> None:
    with atomic(path) as file:
        file.write(content)


def cache_folder() -> Path:
    """Where downloads and decoded images are kept. It is safe to delete."""
    return Path(os.environ.get("TAILWISE_CACHE") or platformdirs.user_cache_dir("tailwise"))
