"""The images to predict: files, folders, tables of them, and images in memory."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.data.images.depth import Unreadable
from tailwise.data.listing import Item, is_one_file, item_of
from tailwise.data.readers import columns, formats, is_parquet, opening, tables
from tailwise.data.readers.finder import Finder
from tailwise.data.readers.table import Table
from tailwise.data.walk import images_in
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
    if path.is_dir():
        if not any(images_in(path)):
            raise TailwiseError(f"There are no images in {path}.")
        return (Item(str(file), file) for file in images_in(path))
    if path.suffix.lower() not in formats.SUFFIXES and not is_parquet(path):
        return [Item(str(path), path)]
    try:
        with opening():
            return _of_table(path, reading)
    except TailwiseError as error:
        if is_alone:
            raise
        return [Item(str(path), Unreadable(str(error).rstrip(".")))]  # such as notes.txt, caught by photos/*


def _of_table(path: Path, reading: Reading) -> Iterable[Item]:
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


def _rows(table: Table, reading: Reading, finder: Finder) -> list[Item]:
    if not len(table):
        return []
    paths = columns.paths(table, reading.path_columns, finder)
    hints = [table.columns[column] for column in table.filled(paths.columns) if len(table.values(column)) < len(table)]
    files = finder.find(paths.cells, hints)
    if not any(map(os.path.isfile, files)):
        raise tables.none_found(table, next(filter(None, paths.cells), ""), finder)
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
