"""NumPy archives, as MedMNIST and Keras name their arrays. Nothing is unpickled."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from tailwise.common.errors import TailwiseError, some
from tailwise.data.listing import Indexed, Listing
from tailwise.data.readers import splits, words
from tailwise.data.readers.found import Found, by_split
from tailwise.data.tags import Marks
from tailwise.settings import Reading

_MOST_BYTES, _MOST_BANDS = 2**34, 16
_ROLES = {"images": "images", "image": "images", "x": "images", "labels": "labels", "label": "labels", "y": "labels"}


def arrays_of(path: Path) -> dict[str | None, dict[str, np.ndarray]]:
    """By their split, and then as "images" and "labels"."""
    found: dict[str | None, dict[str, np.ndarray]] = {}
    try:
        with path.open("rb") as opened, np.lib.npyio.NpzFile(opened, allow_pickle=False) as file:
            assert file.zip is not None
            if sum(entry.file_size for entry in file.zip.infolist()) > _MOST_BYTES:
                raise TailwiseError(f"The arrays of {path} are past the limit of {_MOST_BYTES >> 30} GiB.")
            for name in file:
                for role in {_ROLES[word] for word in words.words(name) if word in _ROLES}:
                    found.setdefault(splits.mentioned(name), {})[role] = file[name]
            names = list(file)
    except (zipfile.BadZipFile, ValueError, EOFError, MemoryError) as error:
        raise TailwiseError(f"Cannot read {path} as arrays of numbers: {error}.") from error
    if not found or not all("images" in part for part in found.values()):
        raise TailwiseError(f"{path} needs arrays such as train_images and train_labels. It has: {some(names)}.")
    return found


def read(path: Path, reading: Reading) -> Found:
    images, labels, marks = list[np.ndarray](), list[Any](), list[str | None]()
    for split, part in arrays_of(path).items():
        own, given = part["images"], part.get("labels", ())
        if len(given) != len(own):
            raise TailwiseError(f"{path} has {len(own):,} images and {len(given):,} labels for {split or 'them'}.")
        if own.ndim == 4 and min(own.shape[1], own.shape[3]) > _MOST_BANDS:
            raise TailwiseError(f"{path} has arrays shaped {own.shape[1:]}, which are volumes and not pictures.")
        images += list(own)
        labels += _labels(np.reshape(given, (len(own), -1)), path)
        marks += [None if reading.ignores_splits else split] * len(own)
    if all(isinstance(one, Marks) and len(one.labels) == 1 for one in labels):  # one-hot
        labels = list(map(str, labels))
    return Found(by_split(Listing.of(Indexed(images.__getitem__), labels), marks), "arrays, labelled by number")


def _labels(rows: np.ndarray, path: Path) -> list[Any]:
    if rows.shape[1] == 1:
        return rows[:, 0].tolist()
    if not np.isin(rows, (0, 1)).all():
        raise TailwiseError(f"{path} has {rows.shape[1]} labels for each image, which must then be 0 or 1.")
    return [Marks.of(np.flatnonzero(row).tolist(), range(len(row))) for row in rows]
