"""What the readers of the field's formats give: images with labels and boxes. From those come the samples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tailwise.common.errors import TailwiseError, some
from tailwise.common.progress import log
from tailwise.data.images.crops import WHOLE_IMAGE
from tailwise.data.images.pictures import size_of
from tailwise.data.listing import Boxes, Files, Item, Listing
from tailwise.data.readers import splits
from tailwise.data.readers.found import Found, by_split
from tailwise.data.shelves import Shelf
from tailwise.data.tags import Marks
from tailwise.settings import Reading

Corners = tuple[float, float, float, float]  # left, top, right and bottom
IN_SHARES = (1.0, 1.0)
_LEAST_INSIDE = 0.5  # of a box. One that reaches a little past the edge is cut to fit


class Annotated(NamedTuple):
    file: Path
    objects: list[tuple[str | None, Corners | None]]  # each one's label, and its box if it has one
    size: tuple[float, float] | None = None  # in the boxes' units, if the labels say it
    split: str | None = None
    group: str = ""


@dataclass(frozen=True)
class Annotations:
    about: str
    images: list[Annotated]
    root: Path
    shelf: Shelf
    label_files: Sequence[Path]
    used: frozenset[str] = frozenset({"images"})
    is_typed: bool = False


def from_corner(box: Any) -> Corners:
    """From the left, the top, the width and the height."""
    left, top, width, height = map(float, box)
    return left, top, left + width, top + height


def found(given: Annotations, reading: Reading) -> Found:
    images = _with_splits(given, reading)
    has_boxes = any(box for image in images for _, box in image.objects)
    if images and not any(given.shelf.has(image.file) for image in images):
        raise TailwiseError(
            f"No image of {given.label_files[0] if given.label_files else 'the table'} is under {given.root}; the "
            f"first is {images[0].file.name!r}. Pass --images FOLDER, the folder that holds them."
        )
    is_of_none = has_boxes and reading.whole_images  # where an image without objects is one without labels
    if not is_of_none and (bare := [one.file for one in images if not any(label for label, _ in one.objects)]):
        log.warning(f"Leaving out {len(bare):,} images that have no label{' or box' * has_boxes}, such as {bare[0]}.")
        images = [image for image in images if any(label for label, _ in image.objects)]
    files, places = Files([image.file for image in images], given.root, given.shelf), np.arange(len(images))
    if has_boxes and not reading.whole_images:
        source, labels = _boxes(images, files)
        listing, places = Listing.of(source, labels), source.places
    else:
        sets = [Marks.of(label for label, _ in image.objects if label) for image in images]
        are_single = all(len(marks.labels) == 1 for marks in sets)
        listing = Listing.of(files, map(str, sets) if are_single else sets)
    if any(groups := [image.group for image in images]):
        listing = replace(listing, groups=np.array(groups)[places])
    marks = [images[place].split for place in places]
    return Found(by_split(listing, marks), given.about, given.is_typed, given.used, given.label_files)


def items(given: Annotations) -> Iterator[Item]:
    """For predicting: one for each box, and for each image that is labelled as a whole."""
    images = [image for image in given.images if image.objects]
    source, _ = _boxes(images, Files([image.file for image in images], given.root, given.shelf))
    log.info(f"Read {given.about}: {len(source.places):,} boxes of {len(images):,} images.")
    if bare := len(given.images) - len(images):
        log.info(f"{bare:,} more images have no box, and get no answer.")
    return source.fetch(np.arange(len(source.places)))


def _with_splits(given: Annotations, reading: Reading) -> list[Annotated]:
    """Where the labels name no splits, the images' folders may."""
    images = given.images
    if reading.ignores_splits:
        return [image._replace(split=None) for image in images]
    if any(image.split in splits.HELD for image in images):
        return images
    folders = [image.file.parts[len(given.root.parts) : -1] for image in images]
    marks = splits.of_folders(set(folders))
    own = {path: splits.of_path(path, marks) for path in set(folders)}
    if len(set(own.values())) < 2:
        return images
    return [image._replace(split=own[path] or image.split) for image, path in zip(images, folders, strict=True)]


def _boxes(images: Sequence[Annotated], files: Files) -> tuple[Boxes, list[str | None]]:
    """Those that lie in their images, with their labels. An image's boxes count for more than a label of all of it."""
    places, labels, corners = [], [], []
    sizes, aspects = np.ones((len(images), 2)), np.zeros(len(images))
    for place, image in enumerate(images):
        if boxed := [(label, box) for label, box in image.objects if box]:
            size = image.size or size_of(files.shelf.read(image.file))
            aspects[place] = size[0] / size[1] if size and size != IN_SHARES else 0
            sizes[place] = size or np.abs([box for _, box in boxed]).max() + 1  # decoding will say what is wrong
        for label, box in boxed or dict.fromkeys((label, WHOLE_IMAGE) for label, _ in image.objects):
            places.append(place)
            labels.append(label)
            corners.append(box)
    drawn = np.array(corners, dtype=float).reshape(-1, 4) / np.tile(sizes[places], 2)
    shares = drawn.clip(0, 1)
    inside, whole = ((part[:, 2:] - part[:, :2]).clip(0).prod(1) for part in (shares, drawn))
    is_sound = (inside > 0) & (inside >= _LEAST_INSIDE * whole)
    if len(bad := np.flatnonzero(~is_sound)):
        shown = [f"{images[places[row]].file.name} ({', '.join(f'{s:g}' for s in corners[row])})" for row in bad]
        problem = f"{len(bad):,} boxes that have no area or lie outside their images: {some(shown, 20)}"
        if not is_sound.any():
            raise TailwiseError(f"There are only {problem}.")
        log.warning(f"Skipping {problem}.")
    rows = np.flatnonzero(is_sound)
    source = Boxes(files, np.array(places, dtype=np.int64)[rows], shares[rows].astype(np.float32), aspects)
    return source, [labels[row] or None for row in rows]
