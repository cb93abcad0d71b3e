"""Deciding, once, what form the user's data has, and handing it to that form's reader."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tailwise.common.errors import TailwiseError, some
from tailwise.common.progress import log
from tailwise.data import shelves, walk
from tailwise.data.readers import (
    annotations,
    arrays,
    downloads,
    folders,
    formats,
    forms,
    leftovers,
    sidecars,
    splits,
    tables,
)
from tailwise.data.readers.forms import npz
from tailwise.data.readers.found import Found
from tailwise.data.readers.holding import Holding
from tailwise.data.shelves import Shelf
from tailwise.settings import Reading


@contextmanager
def opening() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TailwiseError(f"Cannot read {error.filename}: {error.strerror}.") from error


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def read(data: Any, reading: Reading) -> Found:
    if formats.is_frame(data):
        table, finder = formats.of_frame(data), tables.finder_for(Path(), reading)
        return tables.listed(
            {table.name: tables.read(table, reading, finder)} if len(table) else {}, reading, "a table", finder
        )
    if not isinstance(data, str | os.PathLike):
        return arrays.read(data)
    path = Path(data).expanduser()
    if not path.exists():
        if isinstance(data, str) and data.lower() in downloads.NAMES:
            return Found(downloads.read(data.lower()), "torchvision's data set")
        raise TailwiseError(f"There is no file or folder {path}.")
    if path.is_dir() or shelves.is_archive(path):
        holding = holding_of(path, reading)
        found = leftovers.accounted(_read_folder(holding, reading), holding, reading)
        fitting = (walk.matching(holding.name(path), reading.exclude) for path in holding.everything if reading.exclude)
        return replace(found, used=found.used.union(*fitting))
    if walk.is_image(path):
        raise TailwiseError(f"{path} is one image. Pass a folder of class folders, or a table with labels.")
    if path.suffix.lower() == ".npz":
        return npz.read(path, reading)
    if path.name in ("observations.csv", "media.csv") and path.with_name("datapackage.json").is_file():
        path = path if reading.path_columns or reading.label_column else path.with_name("datapackage.json")
    if path.suffix.lower() in forms.SUFFIXES and (given := forms.read(Holding.around(path, reading.images), reading)):
        return annotations.found(given, reading)
    finder = tables.finder_for(path.parent, reading)
    if not is_parquet(path):
        return tables.listed({path: tables.read_file(path, reading, finder)}, reading, "a table", finder)
    from tailwise.data.readers import parquet

    if parquet.image_column(path, reading.path_columns):
        return parquet.read([path], path, reading)
    return tables.listed({path: tables.read(parquet.table_of(path)[0], reading, finder)}, reading, "a table", finder)


def holding_of(path: Path, reading: Reading) -> Holding:
    """Of a folder or an archive. A folder that has archives and no images stands for what is in those."""
    if not path.is_dir():
        return _unwrapped(Holding(path, shelves.of_archives([path]), reading.exclude))
    holding = Holding(path, Shelf(), reading.exclude)
    packed = list(filter(shelves.is_archive, holding.files))
    if not packed or holding.images or holding.ending(".parquet"):
        return holding
    return Holding(path, shelves.of_archives(packed), reading.exclude)


def _unwrapped(holding: Holding) -> Holding:
    """An archive mostly has one folder around everything. One of nothing but images is a class."""
    names = [path.parts[len(holding.root.parts) :] for path in holding.everything]
    if len({name[0] for name in names}) != 1 or len(names[0]) < 2 or splits.named(names[0][0]):
        return holding
    if all(len(name) == 2 for name in names) and all(map(walk.is_image, holding.everything)):
        return holding
    return replace(holding, root=holding.root / names[0][0])


def _read_folder(holding: Holding, reading: Reading) -> Found:
    folder, tree = holding.root, folders.Tree(holding.root, holding.images)
    if not reading.label_depth and (given := forms.read(holding, reading)):
        return annotations.found(given, reading)
    if not tree.has_classes and (shards := [path for path in holding.ending(".parquet") if path.is_file()]):
        from tailwise.data.readers import parquet

        return parquet.read(shards, folder, reading)
    if not holding.images and len(packed := holding.ending(".npz")) == 1 and packed[0].is_file():
        return replace(npz.read(packed[0], reading), label_files=packed)
    if found := sidecars.read(tree, holding, reading):
        return found
    if not reading.label_depth:
        leftovers.refuse_unread_labels(holding, reading)
    if tree.has_classes and folder.is_dir():
        filled = {tree.folders(path)[:1] for path in holding.everything}
        if empty := [path.name for path in walk.visible(folder) if path.is_dir() and (path.name,) not in filled]:
            log.warning(f"Ignoring folders in {folder} that have no images: {some(empty)}.")
    return folders.read(tree, reading, holding.shelf)
