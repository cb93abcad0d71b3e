"""Reading images that are already Python objects: a pair of sequences, or a PyTorch dataset."""

from collections.abc import Sized
from typing import Any

import numpy as np
import torch

from tailwise.data.listing import Indexed, Listing
from tailwise.errors import TailwiseError


def read(data: Any) -> Listing:
    if isinstance(data, tuple) and len(data) == 2 and all(isinstance(part, Sized) for part in data):
        images, labels = data
        if len(images) != len(labels):
            raise TailwiseError(f"There are {len(images):,} images but {len(labels):,} labels.")
        return Listing.of(Indexed(images.__getitem__), map(_scalar, labels))
    if not isinstance(data, Sized) or not hasattr(data, "__getitem__") or not _yields_pairs(data):
        raise TailwiseError(
            "Data must be a path, a tuple (images, labels), or a dataset of (image, label) pairs with a length."
        )
    return _read_dataset(data)


def _yields_pairs(dataset: Any) -> bool:
    if isinstance(dataset, dict) or not len(dataset):
        return False
    first = dataset[0]
    return isinstance(first, tuple | list) and len(first) == 2


def _read_dataset(dataset: Any) -> Listing:
    whole = dataset
    while isinstance(whole, torch.utils.data.Subset):
        whole = whole.dataset
    names = None if getattr(whole, "target_transform", None) else getattr(whole, "classes", None)
    if names is not None and hasattr(dataset, "targets"):  # as torchvision's sets have; it saves a decoding
        labels = list(map(_scalar, dataset.targets))
    else:
        labels = [_scalar(dataset[row][1]) for row in range(len(dataset))]
    if names is not None and all(label in range(len(names)) for label in labels):
        return Listing.of(Indexed(lambda row: dataset[row][0]), (names[label] for label in labels), names)
    return Listing.of(Indexed(lambda row: dataset[row][0]), labels)


def _scalar(label: Any) -> Any:
    if isinstance(label, torch.Tensor | np.ndarray | np.generic):
        label = label.reshape(-1).tolist()
        label = label[0] if len(label) == 1 else label
    if not isinstance(label, str | int | float) or label != label:
        raise TailwiseError(f"Each image needs one label, a name or a number, not {str(label)[:60]}.")
    return label
