"""Reading a folder of images: which of its folders are splits, and which name the classes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tailwise.common.errors import TailwiseError, some
from tailwise.common.progress import log
from tailwise.data import names
from tailwise.data.listing import Files, Listing
from tailwise.data.readers import splits
from tailwise.data.readers.found import Found, by_split
from tailwise.data.readers.splits import Folders
from tailwise.data.readers.words import CONTAINERS, plain
from tailwise.data.shelves import Shelf
from tailwise.settings import Reading

_UNLABELLED = {
    *("unlabelled", "unlabeled", "unsorted", "unclassified", "uncategorized", "uncategorised", "unannotated"),
    *(
        "notlabelled",
        "notlabeled",
        "nolabel",
        "nolabels",
        "tolabel",
        "tosort",
        "toreview",
        "tobelabelled",
        "tobelabeled",
    ),
    *("todo", "unlabelledimages", "unlabeledimages", "unlabelleddata", "unlabeleddata", "unsortiert"),
}


class Place(NamedTuple):
    """What the folders above an image say."""

    split: str | None
    levels: Folders  # those that could name its class, the outermost first


class Tree:
    def __init__(self, root: Path, images: Sequence[Path]) -> None:
        self.root, self.images = root, images
        paths = {self.folders(image) for image in images}
        self.marks = splits.of_folders(paths)
        children = defaultdict(set)
        for path in paths:
            for depth, name in enumerate(path):
                children[path[:depth]].add(name)
        # An only child says nothing if it is called images/, or if it merely wraps the splits of class folders.
        above_splits = {mark[:depth] for mark in self.marks if mark in children for depth in range(1, len(mark))}
        lone = {(*parent, *only) for parent, only in children.items() if len(only) == 1}
        silent = {path for path in lone if plain(path[-1]) in CONTAINERS}
        silent |= {path for path in lone & above_splits if all(path[:end] in lone for end in range(1, len(path)))}
        self._no_level = silent | self.marks.keys()
        self.places = {path: self.place(path) for path in paths}

    def folders(self, file: Path) -> Folders:
        return file.parts[len(self.root.parts) : -1]

    def place(self, path: Folders) -> Place:
        levels = tuple(name for depth, name in enumerate(path, 1) if path[:depth] not in self._no_level)
        return Place(splits.of_path(path, self.marks), levels)

    @property
    def has_classes(self) -> bool:
        return any(place.levels for place in self.places.values())


def read(tree: Tree, reading: Reading, shelf: Shelf) -> Found:
    places = _places(tree, reading)
    trained = {mark[:-1] for mark, split in tree.marks.items() if split == "train"}
    beside = {
        path for path, place in places.items() if not place.split and any(path[:n] in trained for n in range(len(path)))
    }
    if beside and any(place.split for place in places.values()) and not reading.ignores_splits:
        log.warning(f"Ignoring folders in {tree.root} that lie beside the splits: {_listed(beside)}.")
        places = {path: place for path, place in places.items() if path not in beside}
    if any(place.levels for place in places.values()) and (
        loose := [image for image in tree.images if (place := places.get(tree.folders(image))) and not place.levels]
    ):
        shown = some([image.relative_to(tree.root).as_posix() for image in loose], 3)
        log.warning(f"Ignoring images in {tree.root} that are in no class folder: {shown}.")
    places = {path: place for path, place in places.items() if place.levels}
    waiting = {
        path for path, place in places.items() if plain(place.levels[: reading.label_depth or 1][-1]) in _UNLABELLED
    }
    if waiting and not reading.exact_labels:
        log.warning(
            f"Ignoring folders of images without labels: {_listed(waiting)}. To learn them, pass --exact-labels."
        )
        places = {path: place for path, place in places.items() if path not in waiting}
    if not places:
        raise TailwiseError(
            f"{tree.root} has no class folders with images. Expected {tree.root}/CLASS/IMAGE, or a table of labels."
        )
    depth = _depth(tree.root, {place.levels for place in places.values()}, reading.label_depth)
    images = [image for image in tree.images if tree.folders(image) in places]
    own = [places[tree.folders(image)] for image in images]
    listing = Listing.of(Files(images, tree.root, shelf), (place.levels[:depth][-1] for place in own))
    marks = [None if reading.ignores_splits else place.split for place in own]
    example = images[0].relative_to(tree.root).as_posix()
    about = f"class folders ({example} is of the class {own[0].levels[:depth][-1]!r})"
    return Found(by_split(listing, marks), about, used=frozenset({"label_depth"}))


def _listed(paths: set[Folders]) -> str:
    return some(sorted("/".join(path) + "/" for path in paths))


def _places(tree: Tree, reading: Reading) -> Mapping[Folders, Place]:
    """Folders that are named like splits but hold no class folders may be classes themselves."""
    marked = {path: place for path, place in tree.places.items() if place.split}
    if any(place.levels for place in marked.values()):
        return tree.places
    literal = {path: Place(None, path) for path in tree.places}
    if reading.label_depth and (marked or not tree.has_classes):
        return literal
    held = {path[0] for path, place in marked.items() if place.split in splits.HELD}
    if not marked or (tree.has_classes and len(names.among(list(held), reading.ignore_labels)) == len(held)):
        return literal if marked else tree.places
    others = {path for path, place in tree.places.items() if place.levels}
    leave_out = " ".join(
        f"--ignore-label {name}" if name.isalnum() else f'--ignore-label "{name}"' for name in sorted(held)
    )
    raise TailwiseError(
        f"{tree.root} has images in {_listed(set(marked))} with no class folders, so those could be classes or splits "
        "without labels. To learn them as classes, pass --label-depth 1. "
        + (f"To learn only {_listed(others)}, pass {leave_out}." if others else "Otherwise pass a table of labels.")
    )


def _depth(root: Path, paths: set[Folders], given: int | None) -> int:
    """The level that names the classes. An image that lies higher takes its own folder's name."""
    if given:
        return given
    deepest = max(map(len, paths))
    readings: dict[tuple[str, ...], int] = {}
    for depth in range(1, deepest + 1):
        classes = tuple(sorted({path[:depth][-1] for path in paths}))
        if depth == 1 or len(classes) > 1:
            readings.setdefault(classes, depth)
    if len(readings) > 1:
        example = "/".join(min(path for path in paths if len(path) == deepest))
        choices = "; ".join(f"--label-depth {depth} for {some(classes, 4)}" for classes, depth in readings.items())
        raise TailwiseError(
            f"{root} has folders within folders, such as {example}/, and any level could "
            f"name the classes. Pass {choices}."
        )
    return 1
