"""Labelled images that are not decoded yet."""

import contextlib
import hashlib
import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from tailwise.common import arrays
from tailwise.common.errors import TailwiseError
from tailwise.data import names
from tailwise.data.images import crops
from tailwise.data.images.crops import WHOLE_IMAGE, Box, Crop, Whole
from tailwise.data.images.depth import Unreadable
from tailwise.data.shelves import Shelf
from tailwise.data.tags import NO_LABEL, YES, Marks, Tags, rarest

MAX_CLASSES = 50_000


class Item(NamedTuple):
    name: str  # what to call the image in messages and predictions
    content: Any  # a path, the bytes of a file, a Pillow image, an array or a tensor
    shelf: Shelf = Shelf(0)
    box: Box | None = None  # if it comes from data with boxes

    def read(self) -> Any:
        """The content, with a file's bytes in place of its path."""
        return self.shelf.read(self.content) if isinstance(self.content, Path) else self.content


def item_of(image: Any, name: str = "") -> Item:
    """One image as a user passes it. `name` is for one that is no path. An open file is read from its start."""
    if image is None or isinstance(image, float) or (isinstance(image, str) and not image.strip()):
        return Item(name, Unreadable("no image is named"))  # a gap in a column of paths
    if isinstance(image, str | os.PathLike):
        return Item(str(path := Path(image).expanduser()), path)
    if isinstance(image, io.TextIOBase):
        raise TailwiseError("That file is open as text. Open an image in the mode 'rb', and pass a table by its path.")
    if hasattr(image, "read"):
        if getattr(image, "closed", False):
            raise TailwiseError("That file is closed. Pass its path, or pass it while it is open.")
        with contextlib.suppress(AttributeError, OSError):  # a stream from the network cannot go back
            image.seek(0)
        own = getattr(image, "name", None)
        return Item(own if isinstance(own, str) else name, image.read())
    return Item(name, bytes(image) if isinstance(image, bytearray | memoryview) else image)


def is_one_file(images: Any) -> bool:
    """Python can iterate over these, but their letters, bytes and lines are no images."""
    return isinstance(images, str | os.PathLike | bytes | bytearray | memoryview) or hasattr(images, "read")


class Source(Protocol):
    def fetch(self, rows: np.ndarray) -> Iterator[Item]:
        """The images at `rows`, which ascend."""

    def names(self, rows: np.ndarray) -> list[str]:
        """What a model's catalogue calls them. No name is an absolute path."""

    def stamp(self) -> str | None:
        """Text that changes whenever the images do, or None if there is no telling."""


@dataclass(frozen=True)
class Files:
    paths: Sequence[Path]
    root: Path | None = None  # the data's folder
    shelf: Shelf = field(default_factory=Shelf, compare=False, repr=False)

    def fetch(self, rows: np.ndarray) -> Iterator[Item]:
        return (Item(str(self.paths[row]), self.paths[row], self.shelf) for row in rows)

    def names(self, rows: np.ndarray) -> list[str]:
        """Relative to the root. A file that lies elsewhere keeps only its own folder."""
        root = self.root and self.root.absolute().parts
        paths = (self.paths[row].absolute().parts for row in rows)
        return ["/".join(path[len(root) :] if root and path[: len(root)] == root else path[1:][-2:]) for path in paths]

    def stamp(self) -> str:
        return self.shelf.stamp(self.paths)


@dataclass(frozen=True)
class Boxes:
    """Each row is a box of one of the `files`, and those of one file follow each other."""

    files: Files
    places: np.ndarray  # of each row's file
    shares: np.ndarray  # (N, 4) float32
    aspects: np.ndarray  # for each file, as `Whole` has it

    def fetch(self, rows: np.ndarray) -> Iterator[Item]:
        for own in np.split(rows, np.flatnonzero(np.diff(self.places[rows])) + 1) if len(rows) else ():
            image, boxes = next(self.files.fetch(self.places[own[:1]])), list(map(tuple, self.shares[own].tolist()))
            if boxes == [WHOLE_IMAGE]:
                yield image._replace(box=WHOLE_IMAGE)
                continue
            whole = Whole(image.read, boxes, self.aspects[self.places[own[0]]])
            yield from (Item(image.name, Crop(whole, place, box), box=box) for place, box in enumerate(boxes))

    def names(self, rows: np.ndarray) -> list[str]:
        places, back = np.unique(self.places[rows], return_inverse=True)
        files = self.files.names(places)
        return [crops.named(files[place], box) for place, box in zip(back, self.shares[rows].tolist(), strict=True)]

    def stamp(self) -> str:
        return hashlib.sha256(self.files.stamp().encode() + self.places.tobytes() + self.shares.tobytes()).hexdigest()


def files_of(source: Source) -> Files | None:
    return source.files if isinstance(source, Boxes) else source if isinstance(source, Files) else None


@dataclass(frozen=True)
class Indexed:
    image: Callable[[int], Any]

    def fetch(self, rows: np.ndarray) -> Iterator[Item]:
        for row in rows.tolist():
            try:
                image = self.image(row)
            except OSError as error:  # a dataset that opens its own files
                image = Unreadable(str(error))
            yield item_of(image, f"image {row}")

    def names(self, rows: np.ndarray) -> list[str]:
        return [f"image {row}" for row in rows]

    def stamp(self) -> None:
        return None


@dataclass(frozen=True)
class Labelled:
    """Some `rows` of a store of images, each with a label that indexes `classes`."""

    classes: tuple[str, ...]
    labels: np.ndarray
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.classes))

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.classes, self.counts.tolist(), strict=True))

    def rows_by_class(self) -> list[np.ndarray]:
        """For each class, the ascending positions of its images."""
        return np.split(np.argsort(self.labels, kind="stable"), self.counts.cumsum()[:-1])

    def in_turns(self, counts: np.ndarray) -> np.ndarray:
        """Positions that have one image of each class, then a second of each, and so on. Low `counts` come first."""
        return np.lexsort((counts[self.labels], arrays.turns(self.labels)))

    def select(self, positions: np.ndarray) -> Self:
        return replace(self, labels=self.labels[positions], rows=self.rows[positions])

    def with_classes(self, classes: Sequence[str]) -> Self:
        """The images of the named classes only, labelled by position in `classes`."""
        position = {name: label for label, name in enumerate(classes)}
        labels = np.array([position.get(name, -1) for name in self.classes], dtype=np.int64)[self.labels]
        return replace(self, classes=tuple(classes), labels=labels).select(labels >= 0)

    def without_empty_classes(self) -> Self:
        return self.with_classes([name for name, count in zip(self.classes, self.counts, strict=True) if count])


@dataclass(frozen=True)
class Listing(Labelled):
    """Where an image may have several labels, those are in `tags`, and its class is only the rarest of them."""

    source: Source
    groups: np.ndarray | None = None  # of each of the source's images, such as its camera or patient, or ""
    tags: Tags | None = None  # likewise

    def at(self, rows: np.ndarray) -> Self:
        """Those of its images that are at these `rows` of the source."""
        return self.select(np.isin(self.rows, rows))

    def with_tags(self, tags: Tags) -> Self:
        strata, labels = np.unique(rarest(tags.states[self.rows]), return_inverse=True)
        return replace(self, classes=tuple([*tags.names, NO_LABEL][one] for one in strata), labels=labels, tags=tags)

    @property
    def label_sizes(self) -> dict[str, int]:
        """How many images have each label."""
        if self.tags is None:
            return self.sizes
        return dict(zip(self.tags.names, (self.tags.states[self.rows] == YES).sum(0).tolist(), strict=True))

    def renamed(self, spelling: Mapping[str, str | None]) -> Self:
        """A label that becomes None is left out, and so are the images that can have no other."""
        if self.tags is not None:
            return self.with_tags(self.tags.renamed(spelling))
        kept = self.with_classes([name for name in self.classes if spelling.get(name, name) is not None])
        classes = tuple(spelling.get(name) or name for name in kept.classes)
        return replace(kept, classes=classes).with_classes(list(dict.fromkeys(classes)))

    def respelt(self, known: Sequence[str]) -> Self:
        """With labels spelt as in `known` where they differ from those only in case or spacing."""
        return self.renamed(dict(zip(own := list(self.label_sizes), names.respell(own, known), strict=True)))

    @classmethod
    def of(cls, source: Source, labels: Iterable[object], order: Iterable[str] | None = None) -> Self:
        """One label per image of `source`. Images labelled None are left out. `order` fixes label order."""
        labels = list(labels)
        if any(isinstance(label, Marks) for label in labels):
            rows = np.flatnonzero([label is not None for label in labels])
            return cls((), np.zeros_like(rows), rows, source).with_tags(Tags.of(labels))
        spelt = [None if label is None else names.clean(label) for label in labels]
        used = {name for name in spelt if name is not None}
        if len(used) > MAX_CLASSES:
            raise TailwiseError(f"The data has {len(used):,} classes; the limit is {MAX_CLASSES:,}.")
        ordered = names.in_order(used) if order is None else dict.fromkeys(map(names.clean, order))
        classes = tuple(name for name in ordered if name in used)
        position: dict[str | None, int] = {name: label for label, name in enumerate(classes)}
        numbers = np.array([position.get(name, -1) for name in spelt], dtype=np.int64)
        return cls(classes, numbers, np.arange(len(spelt)), source).select(numbers >= 0)
