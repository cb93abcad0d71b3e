"""What a network says of labelled images that it has not learnt. Every score and calibration is read from this."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from sklearn.metrics import recall_score
from torch import Tensor

from tailwise.data.catalogue import Catalogue
from tailwise.engine.feed import Feed
from tailwise.engine.hardware import Hardware
from tailwise.engine.inference import in_batches
from tailwise.networks.predictor import Predictor, Response


@dataclass(frozen=True)
class Scored:
    """Images to score, all of them stored, and how many more were left out."""

    images: Catalogue
    unknown_labels: Mapping[str, int] = field(default_factory=dict)  # by the label that the model lacks
    already_learnt: int = 0
    is_learnt: bool = False  # whether the model has learnt some that are scored, because the user asked for all
    clusters: np.ndarray | None = None  # images that resemble each other, and so are not independent evidence

    def select(self, rows: np.ndarray) -> Self:
        return replace(
            self, images=self.images.select(rows), clusters=None if self.clusters is None else self.clusters[rows]
        )


@dataclass(frozen=True)
class Answers:
    of: Scored
    logits: Tensor
    distances: Tensor
    # Of a cross-validation: its answers for "new_scenes" and, where it has kept look-alikes together, "like_these".
    forecasts: Mapping[str, "Answers"] = field(default_factory=dict)

    def select(self, rows: np.ndarray) -> "Answers":
        return Answers(self.of.select(rows), self.logits[rows], self.distances[rows])

    @property
    def labels(self) -> np.ndarray:
        return self.of.images.labels

    @property
    def balanced_accuracy(self) -> float:
        """Of the top logits, over the classes that have images."""
        return recall_score(self.labels, self.logits.argmax(1).numpy(), labels=np.unique(self.labels), average="macro")


def responses(predictor: Predictor, images: Catalogue, hardware: Hardware) -> Iterator[Response]:
    hardware.place(predictor)
    with hardware.tuned():
        yield from in_batches(predictor.respond, Feed(images.examples(), hardware.device), hardware)


def answer(predictor: Predictor, scored: Scored, hardware: Hardware) -> Answers:
    return gathered(scored, responses(predictor, scored.images, hardware))


def gathered(scored: Scored, heard: Iterable[Response]) -> Answers:
    parts = [(part.logits.cpu(), part.distances.cpu()) for part in heard]
    logits, distances = map(torch.cat, zip(*parts, strict=True))
    return Answers(scored, logits, distances)
