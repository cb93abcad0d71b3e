"""Reading a folder that has one folder of images per class."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tailwise.data.listing import Files, Listing
from tailwise.data.pictures import EXTENSIONS
from tailwise.errors import TailwiseError, some
from tailwise.progress import log

_SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_UNSUPPORTED = (".heic", ".heif", ".dng", ".cr2", ".nef", ".arw")  # listed, so that they are reported


def split_named(name: str) -> str | None:
    return _SPLITS.get(name.lower())


def _visible(folder: Path) -> list[Path]:
    visible = (path for path in folder.iterdir() if path.name[0] != "." and path.name != "__MACOSX")
    return sorted(visible, key=lambda path: path.name)


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in _visible(folder) if path.is_dir()]


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in EXTENSIONS + _UNSUPPORTED and not path.is_dir()


def files_in(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file at any depth, in name order. Hidden ones are left out, and links are followed."""
    real = folder.resolve()
    if real not in above:
        for path in _visible(folder):
            yield from files_in(path, (*above, real)) if path.is_dir() else [path]


def images_in(folder: Path) -> Iterator[Path]:
    return filter(_is_image, files_in(folder))


def unlisted(listed: Sequence[Path]) -> list[Path]:
    """The other images in the folders that `listed` lie in."""
    folders, known = sorted({path.parent for path in listed}), set(listed)
    beside = (path for folder in folders if folder.is_dir() for path in _visible(folder))
    return [path for path in beside if path not in known and _is_image(path)]


def read(folder: Path) -> dict[str, Listing]:
    """The splits by name, or the one listing under "all"."""
    splits: dict[str, Path] = {}
    others = []
    for path in _subfolders(folder):
        split = split_named(path.name)
        # "train" is also a vehicle: a split holds class folders, and a class holds images.
        if split and _subfolders(path) and not any(map(_is_image, _visible(path))):
            if split in splits:
                raise TailwiseError(f"Both {splits[split]} and {path} look like the {split} split.")
            splits[split] = path
        else:
            others.append(path)
    if not splits:
        return {"all": _read_classes(folder)}
    if ignored := [path.name for path in others if any(images_in(path))]:
        log.warning(f"Ignoring folders in {folder} that are not splits of class folders: {some(ignored)}.")
    return {split: _read_classes(path) for split, path in splits.items()}


def _read_classes(folder: Path) -> Listing:
    images = {path.name: list(images_in(path)) for path in _subfolders(folder)}
    if not any(images.values()):
        raise TailwiseError(
            f"{folder} has no class folders with images. Expected {folder}/CLASS/IMAGE; or pass a CSV file."
        )
    if empty := [name for name, paths in images.items() if not paths]:
        log.warning(f"Ignoring folders in {folder} that have no images: {some(empty)}.")
    if loose := [path.name for path in _visible(folder) if _is_image(path)]:
        log.warning(f"Ignoring images in {folder} that are in no class folder: {some(loose)}.")
    paths = [path for paths in images.values() for path in paths]
    return Listing.of(Files(paths), (name for name, paths in images.items() for _ in paths))
