"""Reading images that are already Python objects: a pair of sequences, or a PyTorch dataset."""

import os
from collections.abc import Mapping, Sequence, Set, Sized
from pathlib import Path
from typing import Any

import numpy as np

from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.data.listing import Files, Indexed, Listing, item_of
from tailwise.data.readers.found import Found
from tailwise.data.tags import Marks

_FORMS = "a path, a DataFrame, a tuple (images, labels), or a dataset of (image, label) pairs with a length"


def read(data: Any) -> Found:
    if isinstance(data, tuple) and len(data) == 2 and all(isinstance(part, Sized) for part in data):
        return Found({"all": _read_pair(*data)}, "a pair of images and labels")
    data = _by_position(data)
    if not isinstance(data, Sized) or not hasattr(data, "__getitem__") or not _yields_pairs(data):
        raise TailwiseError(f"Data must be {_FORMS}.")
    return Found({"all": _read_dataset(data)}, "a dataset")


def _by_position(values: Any) -> Any:
    """pandas looks rows up by their index, which after a shuffle or a filter is not their position."""
    if hasattr(values, "iloc"):
        return (values.iloc[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values).to_numpy()
    if isinstance(values, Mapping | Set | str):
        raise TailwiseError(f"Data must be {_FORMS}. A {type(values).__name__} has no rows in order; pass a list.")
    return values


def labels_of(values: Any) -> list[Any]:
    """A sequence, a column or a tensor of labels, as names and numbers."""
    return list(map(_scalar, _by_position(values)))


def _labels_or_marks(values: Any) -> list[Any]:
    """Lists or sets of names are several labels an image."""
    rows = list(_by_position(values))
    are_names = all(isinstance(row, list | tuple | Set) and all(isinstance(n, str) for n in row) for row in rows)
    return list(map(Marks.of, rows)) if are_names and rows else labels_of(rows)


def _read_pair(images: Any, labels: Any) -> Listing:
    if len(images) != len(labels):
        raise TailwiseError(f"There are {len(images):,} images but {len(labels):,} labels.")
    are_series = hasattr(images, "iloc") and hasattr(labels, "iloc")
    if are_series and not images.index.equals(labels.index) and set(images.index) == set(labels.index):
        raise TailwiseError(
            "The images and the labels have the same index in different orders. To pair them by index, pass "
            "labels.loc[images.index]; by position, labels.to_numpy()."
        )
    images, labels = _by_position(images), _labels_or_marks(labels)
    images = images if hasattr(images, "__getitem__") else list(images)
    if isinstance(images, Sequence | np.ndarray) and all(isinstance(image, str | os.PathLike) for image in images):
        return Listing.of(Files([Path(image).expanduser() for image in images]), labels)
    if isinstance(images, list | tuple):  # a stream can be read only once
        images = [item_of(image).content if hasattr(image, "read") else image for image in images]
    return Listing.of(Indexed(images.__getitem__), labels)


def _yields_pairs(dataset: Any) -> bool:
    try:
        return len(dataset) > 0 and isinstance(first := dataset[0], tuple | list) and len(first) == 2
    except OSError:  # its first image is damaged
        return True
    except (KeyError, TypeError):
        return False


def _read_dataset(dataset: Any) -> Listing:
    from torch.utils.data import Subset

    whole = dataset
    while isinstance(whole, Subset):
        whole = whole.dataset
    names = None if getattr(whole, "target_transform", None) else getattr(whole, "classes", None)
    if names is not None and _has_true_targets(dataset):  # as torchvision's sets have; it saves a decoding
        labels = list(map(_scalar, dataset.targets))
    else:
        labels = [_label(dataset, row) for row in range(len(dataset))]
    if names is not None and all(label is None or label in range(len(names)) for label in labels):
        return Listing.of(
            Indexed(lambda row: dataset[row][0]), (label if label is None else names[label] for label in labels), names
        )
    return Listing.of(Indexed(lambda row: dataset[row][0]), labels)


def _has_true_targets(dataset: Any) -> bool:
    """People filter or shuffle a set's `samples`, and leave its `targets` as they were."""
    if len(targets := list(getattr(dataset, "targets", ()))) != len(dataset):
        return False
    if (samples := getattr(dataset, "samples", None)) is not None and all(isinstance(s, tuple) for s in samples):
        return [sample[-1] for sample in samples] == targets
    rows = np.unique(np.linspace(0, len(dataset) - 1, 32, dtype=int)).tolist()
    return all(_label(dataset, row) in (None, _scalar(targets[row])) for row in rows)


def _label(dataset: Any, row: int) -> Any:
    try:
        return _scalar(dataset[row][1])
    except OSError as error:
        log.warning(f"Leaving out image {row} of the dataset, which cannot be read: {error}.")
        return None


def _scalar(label: Any) -> Any:
    if isinstance(label, np.ndarray | np.generic) or hasattr(label, "requires_grad"):
        label = label.reshape(-1).tolist()
        label = label[0] if len(label) == 1 else label
    if not isinstance(label, str | int | float) or label != label:
        raise TailwiseError(
            f"Each image needs one label, a name or a number, or else a list of names, not {str(label)[:60]}."
        )
    return label
