"""Where files are read from: the disk, or zip and tar files, whose members have paths as if those were folders."""

import contextlib
import hashlib
import os
import sys
import tarfile
import threading
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tailwise.common.errors import TailwiseError
from tailwise.data import walk
from tailwise.data.images.depth import Unreadable

SHELF_BYTES = 2**28
MOST_MEMBERS = 20_000_000
MOST_NESTED = 64  # folders within each other
_LARGEST_READ = 2**30
_PACKED = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst", ".7z", ".rar")


class Shelf:
    """Reads files, and keeps the first `room` bytes of them for whoever needs them next."""

    def __init__(self, room: int = SHELF_BYTES) -> None:
        self._room, self._kept, self._lock = room, dict[Path, bytes](), threading.Lock()

    def read(self, path: Path) -> bytes | Path | Unreadable:
        """A huge file is left for its decoder to read piece by piece."""
        if (content := self._kept.get(path)) is not None:
            return content
        try:
            if (content := self.content(path, _LARGEST_READ)) is None:
                return self._huge(path)
        except (OSError, ValueError) as error:
            return Unreadable(getattr(error, "strerror", None) or str(error))
        with self._lock:
            if len(content) <= self._room:
                self._kept[path], self._room = content, self._room - len(content)
        return content

    def content(self, path: Path, most: int) -> bytes | None:
        """None if it has over so many bytes."""
        with path.open("rb") as file:
            return None if os.fstat(file.fileno()).st_size > most else file.read()

    def head(self, path: Path, size: int) -> bytes:
        with path.open("rb") as file:
            return file.read(size)

    def _huge(self, path: Path) -> Path | Unreadable:
        return path

    def files(self, folder: Path, *, skip_closed: bool = False) -> Iterator[Path]:
        """At any depth, in name order, without hidden ones."""
        return walk.files_in(folder, skip_closed=skip_closed)

    def beside(self, folder: Path) -> list[Path]:
        """The files that lie in it directly."""
        if not folder.is_dir():
            return []
        with os.scandir(folder) as entries:
            names = sorted(entry.name for entry in entries if walk.is_visible(entry.name) and not entry.is_dir())
        return [folder / name for name in names]

    def has(self, path: Path) -> bool:
        return os.path.isfile(path)  # noqa: PTH113  (Path raises for a name that is too long)

    def size(self, path: Path) -> int:
        """0 if it is missing."""
        try:
            return path.stat().st_size
        except (OSError, ValueError):
            return 0

    def stamp(self, paths: Iterable[Path]) -> str:
        return stamp_files(paths)


class _Span(NamedTuple):
    archive: Path
    start: int
    file_size: int


class Archives(Shelf):
    """Nothing is unpacked to the disk, and no link is followed."""

    def __init__(self, paths: Sequence[Path]) -> None:
        super().__init__()
        self._paths, self._zips = paths, dict[Path, zipfile.ZipFile]()
        self._members: dict[Path, _Span | tuple[Path, zipfile.ZipInfo]] = {}
        for path in paths:
            try:
                for name, member in self._listed(path):
                    self._enter(path, name, member)
            except (zipfile.BadZipFile, tarfile.TarError, EOFError, NotImplementedError, ValueError) as error:
                raise TailwiseError(f"Cannot read the archive {path}: {error}.") from error
        self.tars = [path for path in paths if path not in self._zips]
        self._sorted = sorted(self._members, key=lambda path: path.parts)

    def _listed(self, path: Path) -> Iterator[tuple[str, _Span | tuple[Path, zipfile.ZipInfo]]]:
        if path.suffix.lower() == ".zip":
            self._zips[path] = zipfile.ZipFile(path)
            for entry in self._zips[path].infolist():
                if entry.flag_bits & 1:
                    raise TailwiseError(f"{path} needs a password. Unpack it, and pass the folder.")
                if not entry.is_dir():
                    yield _zip_name(entry), (path, entry)
            return
        with tarfile.open(path, "r:") as archive:
            for member in archive:
                if member.isreg() and not member.issparse():
                    yield member.name, _Span(path, member.offset_data, member.size)

    def _enter(self, path: Path, name: str, member: _Span | tuple[Path, zipfile.ZipInfo]) -> None:
        parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..")]
        if len(self._members) >= MOST_MEMBERS or len(parts) > MOST_NESTED:
            raise TailwiseError(
                f"{path} is past the limit of {MOST_MEMBERS:,} files, or of {MOST_NESTED} folders deep."
            )
        if parts and all(map(walk.is_visible, parts)):
            is_one_of_many = path in self._zips and len(self._paths) > 1  # and so may be named after a class
            self._members[(path.with_suffix("") if is_one_of_many else path).joinpath(*parts)] = member

    def content(self, path: Path, most: int) -> bytes | None:
        return None if self.size(path) > most else self.head(path, self.size(path))

    def head(self, path: Path, size: int) -> bytes:
        if (member := self._members.get(path)) is None:
            raise FileNotFoundError(2, "No such file in the archive", str(path))
        if isinstance(member, _Span):
            with member.archive.open("rb") as file:
                file.seek(member.start)
                return file.read(min(size, member.file_size))
        try:
            with self._zips[member[0]].open(member[1]) as packed:
                return packed.read(size)
        except Exception as error:  # each method of compression has its own kinds
            raise OSError(5, f"it is damaged in the archive ({error})", str(path)) from error

    def _huge(self, path: Path) -> Unreadable:
        return Unreadable(f"past the limit of {_LARGEST_READ >> 30} GiB for a file in an archive")

    def files(self, folder: Path, *, skip_closed: bool = False) -> Iterator[Path]:
        start = folder.parts
        return (path for path in self._sorted if path.parts[: len(start)] == start)

    def beside(self, folder: Path) -> list[Path]:
        return self._by_folder.get(folder, [])

    @cached_property
    def _by_folder(self) -> dict[Path, list[Path]]:
        found: dict[Path, list[Path]] = {}
        for path in self._sorted:
            found.setdefault(path.parent, []).append(path)
        return found

    def has(self, path: Path) -> bool:
        return path in self._members

    def size(self, path: Path) -> int:
        member = self._members.get(path)
        return 0 if member is None else (member if isinstance(member, _Span) else member[1]).file_size

    def stamp(self, paths: Iterable[Path]) -> str:
        return hashlib.sha256(stamp_files(self._paths).encode() + b"\0".join(map(bytes, paths))).hexdigest()


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without marking it so."""
    with contextlib.suppress(UnicodeError):
        return entry.filename if entry.flag_bits & 0x800 else entry.filename.encode("cp437").decode()
    return entry.filename


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith((".zip", ".tar", *_PACKED))


def of_archives(paths: Sequence[Path]) -> Archives:
    for path in paths:
        if path.name.lower().endswith(_PACKED):
            raise TailwiseError(
                f"{path} is compressed as a whole, so it cannot be read in place, as .zip and .tar files can. "
                "Unpack it, and pass the folder."
            )
    return Archives(paths)


def stamp_files(paths: Iterable[Path]) -> str:
    """Copying and unpacking can keep a file's size and the time of its last write, but not that of its last change."""
    digest = hashlib.sha256()
    for path in paths:
        digest.update(bytes(path.absolute()))
        with contextlib.suppress(OSError):  # a missing file is reported when it is decoded
            status = path.stat()
            digest.update(f" {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}\n".encode())
            if sys.platform == "win32":  # where ctime is the time of creation
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
