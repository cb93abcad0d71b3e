"""Writing files so that an interruption or a full disk leaves the old content or the new, never a part."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO

import filelock
import platformdirs

from tailwise.common.errors import TailwiseError

_PREFIX = ".tailwise-"
_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)  # as some network and cluster file systems answer


def _scratch_name(folder: Path) -> Path:
    return folder / f"{_PREFIX}{uuid.uuid4().hex}.partial"


@contextmanager
def locked(path: Path, timeout: float = 0) -> Iterator[None]:
    """Hold the lock file `path`, or raise `filelock.Timeout` after so many seconds. A killed process holds no lock."""
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(path, timeout=timeout))
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            stack.enter_context(filelock.SoftFileLock(path.with_suffix(".held"), timeout=timeout))
        try:
            yield
        finally:
            with suppress(OSError):  # Windows deletes no open file, and there filelock does it on release
                path.unlink()


@contextmanager
def atomic(path: Path, start: bytes = b"", *, rescue: bool = False) -> Iterator[IO[bytes]]:
    """Open a temporary file that takes the place of `path` once it is whole and on the disk.

    `start` is written before the block begins, so a full disk shows before the block does anything. With
    `rescue`, content that cannot take its place, as on Windows while `path` is open elsewhere, is kept beside it.
    """
    partial = _scratch_name(path.parent)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        sweep(path.parent)
        with locked(partial.with_suffix(".lock"), timeout=30):  # a sweep may hold it for a moment
            try:
                with partial.open("wb") as file:
                    file.write(start)
                    file.flush()
                    yield file
                    file.flush()
                    os.fsync(file.fileno())
                _put(partial, path, rescue=rescue)
            finally:
                partial.unlink(missing_ok=True)
    except OSError as error:
        raise TailwiseError(f"Cannot write {path}: {error.strerror or error}.") from error


def _put(partial: Path, path: Path, *, rescue: bool) -> None:
    try:
        partial.replace(path)
    except PermissionError as error:
        if not rescue:
            raise
        spare = next(other for n in count(2) if not (other := path.with_stem(f"{path.stem} ({n})")).exists())
        partial.rename(spare)
        raise TailwiseError(f"Cannot replace {path}, which may be open elsewhere. The result is in {spare}.") from error


def write(path: Path, content: bytes, *, rescue: bool = False) -> None:
    with atomic(path, rescue=rescue) as file:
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
    """Refuse to replace a file that the user has not given up, and a place where none can be written."""
    if path.is_dir():
        raise TailwiseError(f"{path} is a folder. Name a file to write.")
    if path.exists() and not overwrite:
        raise TailwiseError(f"{path} exists. Choose another file, or pass --overwrite.")
    check_writable(next(above for above in path.absolute().parents if above.exists()))


def cache_folder() -> Path:
    """Where downloads and decoded images are kept. It is safe to delete."""
    return Path(os.environ.get("TAILWISE_CACHE") or platformdirs.user_cache_dir("tailwise"))
