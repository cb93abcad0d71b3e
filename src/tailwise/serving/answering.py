"""What a model and its export have in common: labelling any number of images, a block at a time."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from tailwise.catalogue.decisions import Decisions
from tailwise.catalogue.samples import Samples
from tailwise.common.errors import TailwiseError
from tailwise.data.images.crops import Box
from tailwise.data.images.decode import Block
from tailwise.data.listing import Item, Listing
from tailwise.data.readers import unlabelled
from tailwise.data.tags import SEPARATOR
from tailwise.settings import Reading

Folder = str | os.PathLike[str]
Columns = str | int | Sequence[str | int]


@dataclass(frozen=True)
class Prediction:
    """One image's label and calibrated confidence, or the reason why it could not be read.

    `path` is None for an image that was passed in memory. `top` has the `top_k` likeliest classes with their
    confidences, the chosen one first. If `unknown` is true the model gives no class, and `label` is "unknown";
    `confidence` and `top` still describe its best guess. `pandas.DataFrame` takes a list of these as it is.

    `labels` has the answer's classes. Where an image may have several, `label` has them joined by "|", and
    `confidence` is the chance that all of the answer is right. `box` is the left, top, right and bottom of what was
    labelled, as shares of the image's sides, if it came with boxes.
    """

    path: str | None
    label: str | None
    confidence: float | None
    error: str | None
    top: tuple[tuple[str, float], ...]
    unknown: bool = False
    labels: tuple[str, ...] = ()
    box: Box | None = None


class Decided(NamedTuple):
    block: Block
    probabilities: np.ndarray
    chosen: np.ndarray  # each image's class or, where it may have several, a mask of them
    is_far: np.ndarray

    def predictions(self, classes: Sequence[str], top_k: int = 1, min_confidence: float = 0) -> Iterator[Prediction]:
        is_chosen = self.chosen if self.chosen.ndim == 2 else self.chosen[:, None] == np.arange(len(classes))
        best = np.lexsort((-self.probabilities, ~is_chosen))[:, :top_k]
        confidences = np.where(is_chosen, self.probabilities, 1 - self.probabilities * (self.chosen.ndim == 2)).prod(1)
        for row, (name, error, box) in enumerate(
            zip(self.block.names, self.block.errors, self.block.boxes, strict=True)
        ):
            if error is not None:
                yield Prediction(name or None, None, None, error, (), box=box)
                continue
            top = tuple((classes[label], float(self.probabilities[row, label])) for label in best[row])
            unknown = bool(self.is_far[row]) or float(confidences[row]) < min_confidence
            labels = () if unknown else tuple(compress(classes, is_chosen[row]))
            label = word_for_unknown(classes) if unknown else SEPARATOR.join(labels)
            yield Prediction(name or None, label, float(confidences[row]), None, top, unknown, labels, box)


class Labels(NamedTuple):
    """What `predict` gives for labelled images."""

    images: Samples  # the readable ones
    given: Any  # positions in the model's classes, or -1 for unknown; or a `Given`, where there may be several
    is_learnt: np.ndarray  # whether it is known to have learnt each


def word_for_unknown(classes: Sequence[str]) -> str:
    """The label of an image that gets no class. It differs from every class's name."""
    word, taken = "unknown", {name.casefold() for name in classes}
    while word in taken:
        word = f"({word})"
    return word


def items_of(images: Any, path_column: Columns, image_folder: Folder | None) -> Iterator[Item]:
    return unlabelled.items(images, Reading.parse({"path_column": path_column, "images": image_folder}))


def stacked(parts: Iterable[tuple[Block, np.ndarray]]) -> np.ndarray:
    """A row for each image. An array has no place for a reason, so an unreadable image is an error."""
    rows = []
    for block, values in parts:
        for name, error in zip(block.names, block.errors, strict=True):
            if error is not None:
                raise TailwiseError(f"Cannot read {name or 'an image'}: {error}.")
        rows.append(values)
    if not rows:
        raise TailwiseError("There are no images.")
    return np.concatenate(rows)


class Answering:
    @property
    def classes(self) -> list[str]:
        raise NotImplementedError

    @property
    def has_several_labels(self) -> bool:
        """Whether it gives an image any number of its classes, and not just one."""
        raise NotImplementedError

    def _decided(self, items: Iterable[Item], prior: str | None, *, always_answer: bool) -> Iterator[Decided]:
        raise NotImplementedError

    def _labels(self, listing: Listing, reading: Reading) -> Labels:
        raise NotImplementedError

    def _decisions(self) -> Decisions:
        return Decisions().with_classes(self.classes)

    def predict(
        self,
        images: Any,
        *,
        top_k: int = 1,
        min_confidence: float = 0,
        prior: str | None = None,
        always_answer: bool = False,
        path_column: Columns = (),
        image_folder: Folder | None = None,
    ) -> list[Prediction]:
        """Label one image or many, and return a list. `predict_each` describes the arguments.

        >>> model.predict("photos/hat/000.png")[0].label
        'hat'
        """
        answering: dict[str, Any] = {"min_confidence": min_confidence, "prior": prior, "always_answer": always_answer}
        return list(
            self.predict_each(images, top_k=top_k, path_column=path_column, image_folder=image_folder, **answering)
        )

    def predict_each(
        self,
        images: Any,
        *,
        top_k: int = 1,
        min_confidence: float = 0,
        prior: str | None = None,
        always_answer: bool = False,
        path_column: Columns = (),
        image_folder: Folder | None = None,
    ) -> Iterator[Prediction]:
        """Yield a `Prediction` for each image, in constant memory however many there are.

        - `images`: files, folders, tables, DataFrames, Pillow images, arrays or tensors.
        - `top_k`: how many of the likeliest classes to list.
        - `min_confidence`: answer "unknown" below this.
        - `prior`: take the classes to be equally common ("uniform") or as common as in "training".
        - `always_answer`: give a class even to an image that is far from all that the model has learnt.
        - `path_column`, `image_folder`: where a table's images are, if that is not plain.

        >>> [name for name, confidence in next(model.predict_each("photos/hat", top_k=1)).top]
        ['hat']
        """
        if top_k < 1:
            raise TailwiseError(f"top_k must be 1 or more, not {top_k}.")
        if not 0 <= min_confidence <= 1:
            raise TailwiseError(f"The minimum confidence must lie between 0 and 1, not {min_confidence:g}.")
        parts, classes = (
            self._decided(items_of(images, path_column, image_folder), prior, always_answer=always_answer),
            self.classes,
        )
        return (prediction for part in parts for prediction in part.predictions(classes, top_k, min_confidence))

    def predict_proba(
        self, images: Any, *, prior: str | None = None, path_column: Columns = (), image_folder: Folder | None = None
    ) -> np.ndarray:
        """Calibrated probabilities, with a row for each image and a column for each of `classes`.

        An unknown image gets them too, and an unreadable one is an error. The arguments are `predict_each`'s.

        >>> model.predict_proba("photos/hat").shape
        (12, 3)
        """
        parts = self._decided(items_of(images, path_column, image_folder), prior, always_answer=True)
        return stacked((part.block, part.probabilities) for part in parts)
