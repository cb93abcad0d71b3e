"""Finding out what kind of data the user has named, and reading it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tailwise.data import arrays, downloads, folders, names, parquet, tables
from tailwise.data.listing import Listing
from tailwise.data.pictures import EXTENSIONS
from tailwise.errors import TailwiseError, some
from tailwise.progress import log
from tailwise.settings import Reading


def read_splits(data: Any, reading: Reading) -> dict[str, Listing]:
    """The listings named "train", "validation" and "test" that the data has, or the one named "all"."""
    try:
        splits = _read_path(data, reading) if isinstance(data, str | os.PathLike) else {"all": arrays.read(data)}
    except OSError as error:
        raise TailwiseError(f"Cannot read {error.filename}: {error.strerror}.") from error
    splits = {split: _without(listing, reading.ignore_labels) for split, listing in splits.items()}
    if not any(map(len, splits.values())):
        raise TailwiseError("The data has no labelled images.")
    return {split: listing for split, listing in splits.items() if len(listing)}


def for_scoring(data: Any, reading: Reading) -> Listing:
    """The test split, or failing that the validation split, or failing that all there is."""
    splits = read_splits(data, reading.model_copy(update={"group_column": None}))
    return next(splits[name] for name in ("test", "validation", "all", "train") if name in splits)


def _without(listing: Listing, labels: Sequence[str]) -> Listing:
    ignored = names.among(listing.classes, labels)
    kept = listing.with_classes([name for name in listing.classes if name not in ignored])
    if ignored:
        log.info(f"Leaving out {len(listing) - len(kept):,} images labelled {some(ignored)}.")
    return kept


def _read_path(data: str | os.PathLike[str], reading: Reading) -> dict[str, Listing]:
    path = Path(data).expanduser()
    if not path.exists():
        if str(data).lower() in downloads.NAMES:
            return downloads.read(str(data).lower())
        raise TailwiseError(f"There is no file or folder {path}.")
    if path.suffix.lower() in EXTENSIONS and path.is_file():
        raise TailwiseError(f"{path} is one image. Pass a folder of class folders, or a list with labels.")
    if path.is_file():
        return {"all": parquet.read([path])} if _is_parquet(path) else tables.read_splits(path, reading)
    has_image_folders = any(image.parent != path for image in folders.images_in(path))
    if not has_image_folders and (shards := list(filter(_is_parquet, folders.files_in(path)))):
        return parquet.read_splits(shards, path)
    return folders.read(path)


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"
