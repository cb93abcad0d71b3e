"""Writing files so that an interruption or a full disk leaves the old content or the new, never a part."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import filelock
import platformdirs

from tailwise.common.errors import TailwiseError

_PREFIX = ".tailwise-"


def _scratch_name(folder: Path) -> Path:
    return folder / f"{_PREFIX}{uuid.uuid4().hex}.partial"


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock file `path`, or raise `filelock.Timeout` at once. A killed process holds no lock."""
    with filelock.FileLock(path, timeout=0):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows deletes no open file, and there filelock does it on release
                path.unlink()


@contextmanager
def atomic(path: Path, start: bytes = b"") -> Iterator[IO[bytes]]:
    """Open a temporary file that takes the place of `path` once it is whole and on the disk.

    `start` is written before the block begins, so a full disk shows before the block does anything.
    """
    partial = _scratch_name(path.parent)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        sweep(path.parent)
        with filelock.FileLock(partial.with_suffix(".lock"), timeout=30):  # a sweep may hold it for a moment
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
    finally:
        with suppress(OSError):
            partial.with_suffix(".lock").unlink()


def write(path: Path, content: bytes) -> None:
    with atomic(path) as file:
        file.write(content)


def sweep(folder: Path) -> None:
    """Delete the temporary files of writers that were killed. Those that are still at work hold a lock."""
    for leftover in folder.glob(f"{_PREFIX}{'[0-9a-f]' * 32}.*"):
        with suppress(OSError), locked(leftover.with_suffix(".lock")):
            leftover.with_suffix(".partial").unlink()


def check_writable(folder: Path) -> None:
    """With one attempt. On Windows, `tempfile` takes a refusal for a name that is in use, and tries without end."""
    probe = _scratch_name(folder)
    try:
        probe.touch()
        probe.unlink(missing_ok=True)
    except OSError as error:
        raise TailwiseError(f"Cannot write to {folder}: {error.strerror}.") from error


def check_free(path: Path, *, overwrite: bool) -> None:
    """Refuse to replace a file that the user has not given up."""
    if path.is_dir():
        raise TailwiseError(f"{path} is a folder. Name a file to write.")
    if path.exists() and not overwrite:
        raise TailwiseError(f"{path} exists. Choose another file, or pass --overwrite.")


def cache_folder() -> Path:
    """Where downloads and decoded images are kept. It is safe to delete."""
    return Path(os.environ.get("TAILWISE_CACHE") or platformdirs.user_cache_dir("tailwise"))
