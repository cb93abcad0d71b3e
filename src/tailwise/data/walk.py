"""Listing the files below a folder, and telling images from the rest."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from tailwise.data.images.pictures import EXTENSIONS

# These cannot be decoded. They are listed all the same, so that they are reported as a damaged image is.
_UNREAD = ".dng .cr2 .cr3 .nef .arw .raf .orf .rw2 .jxl .psd .exr .nii .svs .ndpi .czi .nd2 .lif .fits"
IMAGE_SUFFIXES = (*EXTENSIONS, *_UNREAD.split())


def is_visible(name: str) -> bool:
    return name[0] != "." and name.lower() not in ("__macosx", "thumbs.db", "desktop.ini")


def visible(folder: Path) -> list[Path]:
    return sorted((path for path in folder.iterdir() if is_visible(path.name)), key=lambda path: path.name)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def files_in(folder: Path, *, skip_closed: bool = False, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file at any depth, in name order. Hidden ones are left out, and links are followed."""
    real = folder.resolve()
    try:
        for path in visible(folder) if real not in above else ():
            yield from files_in(path, skip_closed=skip_closed, above=(*above, real)) if path.is_dir() else [path]
    except PermissionError:
        if not skip_closed:
            raise


def matching(name: str, patterns: Iterable[str]) -> list[str]:
    """The `patterns` that fit a relative path, one of its folders, or its last parts, in any letter case."""
    path = f"/{name.casefold()}/"
    spelt = {pattern: pattern.casefold().replace("\\", "/").removeprefix("./").strip("/") for pattern in patterns}
    return [pattern for pattern, own in spelt.items() if fnmatchcase(path, f"*/{own.removeprefix('**/')}/*")]
