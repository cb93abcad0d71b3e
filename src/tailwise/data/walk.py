"""Listing the files and the images below a folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tailwise.data.images.pictures import EXTENSIONS

IMAGE_SUFFIXES = (*EXTENSIONS, ".dng", ".cr2", ".nef", ".arw")  # raw files are listed, so that they are reported


def visible(folder: Path) -> list[Path]:
    entries = (path for path in folder.iterdir() if path.name[0] != "." and path.name != "__MACOSX")
    return sorted(entries, key=lambda path: path.name)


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


def images_in(folder: Path, *, skip_closed: bool = False) -> Iterator[Path]:
    return filter(is_image, files_in(folder, skip_closed=skip_closed))


def unlisted(listed: Sequence[Path]) -> list[Path]:
    """The other images in the folders that `listed` lie in."""
    folders, known = sorted({path.parent for path in listed}), set(listed)
    beside = (path for folder in folders if folder.is_dir() for path in visible(folder))
    return [path for path in beside if path not in known and is_image(path) and not path.is_dir()]
