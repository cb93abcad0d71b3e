"""The images to predict: files, folders, tables of them, and images in memory."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from tailwise.common.errors import TailwiseError, some
from tailwise.common.progress import log
from tailwise.data import shelves
from tailwise.data.images.depth import Unreadable
from tailwise.data.listing import Item, is_one_file, item_of
from tailwise.data.readers import annotations, box_columns, columns, formats, forms, tables
from tailwise.data.readers.annotations import Annotated, Annotations
from tailwise.data.readers.finder import Finder
from tailwise.data.readers.forms import npz
from tailwise.data.readers.holding import Holding, is_image
from tailwise.data.readers.opening import holding_of, is_parquet, opening
from tailwise.data.readers.table import Table
from tailwise.data.shelves import Shelf
from tailwise.settings import Reading


def items(images: Any, reading: Reading) -> Iterator[Item]:
    """In the order given. A table gives one for each of its rows."""
    if formats.is_frame(images):
        yield from _rows(formats.of_frame(images), reading, tables.finder_for(Path(), reading))
        return
    if isinstance(images, Mapping):
        raise TailwiseError("Images cannot be a dictionary. Pass its values as a list, or a DataFrame of paths.")
    is_alone = is_one(images) or (isinstance(images, list) and len(images) == 1)
    for image in [images] if is_one(images) else images:
        if not isinstance(image, Item):
            image = item_of(image[0] if isinstance(image, tuple) else image)  # a dataset's (image, label)
            if isinstance(image.content, Path):
                yield from _of_path(image.content, reading, is_alone=is_alone)
                continue
        yield image


def _of_path(path: Path, reading: Reading, *, is_alone: bool) -> Iterable[Item]:
    if path.is_dir() or shelves.is_archive(path):
        with opening():
            shelf = Shelf(0)
            if not (path.is_dir() and any(is_image(file, shelf) for file in shelf.files(path))):
                shelf = holding_of(path, reading).shelf
            if not any(is_image(file, shelf) for file in shelf.files(path)):
                raise TailwiseError(f"There are no images in {path}.")
        return _of_folder(path, shelf)
    if path.suffix.lower() not in (*formats.SUFFIXES, *forms.SUFFIXES, ".npz") and not is_parquet(path):
        return [Item(str(path), path)]
    try:
        with opening():
            return _of_table(path, reading)
    except TailwiseError as error:
        if is_alone:
            raise
        return [Item(str(path), Unreadable(str(error).rstrip(".")))]  # such as notes.txt, caught by photos/*


def _of_folder(folder: Path, shelf: Shelf) -> Iterator[Item]:
    others = Counter[str]()
    for file in shelf.files(folder):
        if is_image(file, shelf):
            yield Item(str(file), file, shelf)
        else:
            others[file.suffix.lower() or file.name] += 1
    if others:
        log.info(f"{folder} also has {others.total():,} files that are no images ({some(list(others))}).")


def _of_table(path: Path, reading: Reading) -> Iterable[Item]:
    if path.suffix.lower() == ".npz":
        parts = ((split or "image", part["images"]) for split, part in npz.arrays_of(path).items())
        return (Item(f"{path}, {split} {row}", image) for split, images in parts for row, image in enumerate(images))
    if path.suffix.lower() in forms.SUFFIXES and (given := forms.read(Holding.around(path, reading.images), reading)):
        return annotations.items(given)
    finder = tables.finder_for(path.parent, reading)
    if not is_parquet(path):
        found = tables.opened(path, reading, finder).values()
        if not found:
            raise TailwiseError(f"{path} names no images.")
        return [item for table in found for item in _rows(table, reading, finder)]
    from tailwise.data.readers import parquet

    if (column := parquet.image_column(path, reading.path_columns)) is None:
        return _rows(parquet.table_of(path)[0], reading, finder)
    shards = parquet.Shards([path], column)
    log.info(f"Read {path} as Parquet (images in {column!r}): {len(shards):,} images.")
    return shards.fetch(np.arange(len(shards)))


def _rows(table: Table, reading: Reading, finder: Finder) -> Iterable[Item]:
    if not len(table):
        return []
    paths = columns.paths(table, reading.path_columns, finder)
    hints = [table.columns[column] for column in table.filled(paths.columns) if len(table.values(column)) < len(table)]
    files = finder.find(paths.cells, hints)
    if not any(map(finder.shelf.has, files)):
        raise tables.none_found(table, next(filter(None, paths.cells), ""), finder)
    if (boxed := box_columns.read(table)) and any(boxed.boxes):
        rows = groupby(zip(files, boxed.sizes, boxed.boxes, strict=True), key=lambda row: (row[0], row[1], not row[2]))
        images = [Annotated(file, [(None, box) for *_, box in own], size) for (file, size, _), own in rows]
        about = f"{table.name} as a table ({paths.about}, {boxed.about})"
        return annotations.items(Annotations(about, images, finder.root, finder.shelf, ()))
    log.info(f"Read {table.name} as a table ({paths.about}): {len(table):,} images.")
    return [
        Item(str(file), file) if text else Item(table.where(row), Unreadable("no image is named"))
        for row, (text, file) in enumerate(zip(paths.cells, files, strict=True))
    ]


def is_one(images: Any) -> bool:
    """Three axes are one image if the first or last can be channels, and else a batch of grey images."""
    is_tensor = hasattr(images, "requires_grad")
    if isinstance(images, np.ndarray) or is_tensor:
        if images.ndim == 3:
            return images.shape[2] in (1, 3, 4) or (images.shape[0] == 3 and is_tensor)
        return images.ndim == 2 or images.ndim == 0
    return is_one_file(images) or not (isinstance(images, Iterable) or hasattr(images, "__getitem__"))
