"""Decoded, labelled images: the one type that training and scoring take."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tailwise.data.listing import Labelled, Listing

_FINGERPRINT_BYTES = 2**28


@dataclass(frozen=True)
class ImageSet(Labelled):
    """`rows` index the `stores` laid end to end. A store is in memory or mapped.

    It holds (N, H, W, 3) 8-bit pixels or, for a frozen backbone, (N, D) features in their place.
    Selecting and joining copy no pixels, so they work on sets larger than memory.
    """

    stores: tuple[np.ndarray, ...]
    origin: Listing | None = None  # where the rows of a single store were read from

    @classmethod
    def of(cls, pixels: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> Self:
        return cls(tuple(classes), labels, np.arange(len(labels)), (pixels,))

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.stores[0].shape[1:]

    @property
    def image_bytes(self) -> int:
        return int(np.prod(self.image_shape)) * self.stores[0].itemsize

    def pixels(self, positions: np.ndarray | slice = slice(None)) -> np.ndarray:
        rows = self.rows[positions]
        result = np.empty((len(rows), *self.image_shape), dtype=self.stores[0].dtype)
        for store in self.stores:
            here = (rows >= 0) & (rows < len(store))
            result[here] = store[rows[here]]
            rows = rows - len(store)
        return result

    def listing(self) -> Listing:
        """The same images as they were before decoding."""
        assert self.origin is not None
        return self.origin.select(self.rows)

    def copy(self) -> Self:
        """The same images in a store of their own, in memory."""
        return self.of(self.pixels(), self.labels, self.classes)

    def joined(self, other: "ImageSet") -> "ImageSet":
        """Both sets. Classes are matched by name, and those that only `other` has come last."""
        classes = tuple(dict.fromkeys(self.classes + other.classes))
        labels = np.concatenate([self.labels, other.with_classes(classes).labels])
        rows = np.concatenate([self.rows, other.rows + sum(map(len, self.stores))])
        return ImageSet(classes, labels, rows, self.stores + other.stores)

    def fingerprint(self) -> str:
        """A digest of the names, the labels and the pixels (of an even sample, past 256 MB)."""
        digest = hashlib.sha256(json.dumps(self.classes).encode() + self.labels.tobytes())
        stride = 1 + len(self) * self.image_bytes // _FINGERPRINT_BYTES
        digest.update(self.pixels(slice(None, None, stride)).data)
        return digest.hexdigest()
