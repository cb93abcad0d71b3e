"""Labelling any number of images, a block at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch

from tailwise.data.decode import blocks
from tailwise.data.listing import Item
from tailwise.engine.hardware import Hardware
from tailwise.engine.inference import in_batches
from tailwise.errors import TailwiseError
from tailwise.store.trained import Trained
from tailwise.transfer import send

UNKNOWN = "unknown"


@dataclass(frozen=True)
class Prediction:
    """One image's label and calibrated confidence, or the reason why it could not be read.

    `path` is None for an image that was passed in memory. `top` has the `top_k` likeliest classes with
    their confidences, the best first.
    """

    path: str | None
    label: str | None
    confidence: float | None
    error: str | None
    top: tuple[tuple[str, float], ...]


def predict(
    trained: Trained, items: Iterable[Item], hardware: Hardware, top_k: int, min_confidence: float, prior: str | None
) -> Iterator[Prediction]:
    if top_k < 1:
        raise TailwiseError(f"top_k must be 1 or more, not {top_k}.")
    if not 0 <= min_confidence <= 1:
        raise TailwiseError(f"The minimum confidence must lie between 0 and 1, not {min_confidence:g}.")
    if min_confidence and UNKNOWN in trained.classes:
        raise TailwiseError(f"The model has a class {UNKNOWN!r}, so that cannot also mean a low confidence.")
    predictor = trained.predictor(prior)
    for block in blocks(items, trained.network.architecture):
        hardware.place(predictor)
        with hardware.tuned():
            probabilities = torch.cat(list(in_batches(predictor, [send(block.pixels, hardware.device)], hardware)))
        best = probabilities.topk(min(top_k, len(trained.classes)))
        rows = zip(block.names, block.errors, best.indices.tolist(), best.values.tolist(), strict=True)
        for name, error, labels, confidences in rows:
            if error is not None:
                yield Prediction(name or None, None, None, error, ())
            else:
                top = tuple(zip((trained.classes[label] for label in labels), confidences, strict=True))
                yield Prediction(
                    name or None, top[0][0] if top[0][1] >= min_confidence else UNKNOWN, top[0][1], None, top
                )
