"""What a network learns from: labelled images, or a fixed encoder's embeddings of them."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tailwise.common import arrays
from tailwise.data.listing import Labelled

_DIGEST_BYTES = 2**28


@dataclass(frozen=True)
class Examples(Labelled):
    """`rows` index the `stores` laid end to end. A store is in memory or mapped.

    Selecting and joining copy no values, so they work on sets larger than memory.
    """

    stores: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, values: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> Self:
        return cls(tuple(classes), labels, np.arange(len(labels)), (values,))

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one example."""
        return self.stores[0].shape[1:]

    @property
    def bytes_each(self) -> int:
        return int(np.prod(self.shape)) * self.stores[0].itemsize

    def values(self, positions: np.ndarray | slice = slice(None)) -> np.ndarray:
        rows = self.rows[positions]
        if len(self.stores) == 1:
            return self.stores[0][rows]
        result = np.empty((len(rows), *self.shape), dtype=self.stores[0].dtype)
        for store in self.stores:
            here = (rows >= 0) & (rows < len(store))
            result[here] = store[rows[here]]
            rows = rows - len(store)
        return result

    def slices(self) -> Iterator[slice]:
        """Runs of positions whose `values` fit in memory."""
        return arrays.slices(len(self), int(np.prod(self.shape)))

    def sums(self) -> np.ndarray:
        """Of each class's values."""
        sums = np.zeros((len(self.classes), *self.shape))
        for part in self.slices():
            order = np.argsort(self.labels[part], kind="stable")
            present, starts = np.unique(self.labels[part][order], return_index=True)
            for label, values in zip(present, np.split(self.values(part)[order], starts[1:]), strict=True):
                sums[label] += values.sum(0, dtype=float)
        return sums

    def copy(self) -> Self:
        """The same examples in a store of their own."""
        store = arrays.empty((len(self), *self.shape), self.stores[0].dtype)
        for part in self.slices():
            store[part] = self.values(part)
        return replace(self, rows=np.arange(len(self)), stores=(store,))

    def pictures(self) -> list[np.ndarray]:
        """The pixels of each, if they are kept."""
        return []

    def embeddings(self, embed: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The embedding of each. `embed` makes them of pixels, if they are not kept."""
        return self.values()

    def beside(self, other: Self) -> tuple[Self, int]:
        """These examples on stores that also hold `other`'s, and what to add to its rows."""
        if self.stores is other.stores:
            return self, 0
        return replace(self, stores=self.stores + other.stores), sum(map(len, self.stores))

    def joined(self, other: Self) -> Self:
        """Both sets. Classes are matched by name, and those that only `other` has come last."""
        classes, (both, offset) = tuple(dict.fromkeys(self.classes + other.classes)), self.beside(other)
        labels = np.concatenate([self.labels, other.with_classes(classes).labels])
        return replace(both, classes=classes, labels=labels, rows=np.concatenate([self.rows, other.rows + offset]))

    def digest(self) -> str:
        """Of the names, the labels and the values (of an even sample, past 256 MB)."""
        digest = hashlib.sha256(json.dumps(self.classes).encode() + self.labels.tobytes())
        stride = 1 + len(self) * self.bytes_each // _DIGEST_BYTES
        digest.update(self.values(slice(None, None, stride)).data)
        return digest.hexdigest()


@dataclass(frozen=True)
class ImageSet(Examples):
    """(N, H, W, 3) 8-bit pixels."""

    def pictures(self) -> list[np.ndarray]:
        return list(self.values())

    def embeddings(self, embed: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return embed(self.values())


@dataclass(frozen=True)
class Embeddings(Examples):
    """(N, D) float32 vectors, from the encoder whose identity is `encoder`."""

    encoder: str = ""

    def beside(self, other: Self) -> tuple[Self, int]:
        if other.encoder != self.encoder:
            raise ValueError("Embeddings of two encoders cannot be mixed.")
        return super().beside(other)
