"""Labelling any number of images, a block at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch

from tailwise.common.errors import TailwiseError
from tailwise.common.transfer import send
from tailwise.data.decode import Block, blocks
from tailwise.data.listing import Item
from tailwise.engine.hardware import Hardware
from tailwise.engine.inference import in_batches
from tailwise.networks.predictor import Decision, Response, word_for_unknown
from tailwise.store.trained import Trained


@dataclass(frozen=True)
class Prediction:
    """One image's label and calibrated confidence, or the reason why it could not be read.

    `path` is None for an image that was passed in memory. `top` has the `top_k` likeliest classes with their
    confidences, the chosen one first. If `unknown` is true the model gives no class, and `label` is "unknown";
    `confidence` and `top` still describe its best guess.
    """

    path: str | None
    label: str | None
    confidence: float | None
    error: str | None
    top: tuple[tuple[str, float], ...]
    unknown: bool = False


def responses(trained: Trained, items: Iterable[Item], hardware: Hardware) -> Iterator[tuple[Block, Response]]:
    predictor = trained.predictor()
    for block in blocks(items, trained.network.architecture):
        hardware.place(predictor)
        with hardware.tuned():
            parts = list(in_batches(predictor, [send(block.pixels, hardware.device)], hardware))
        yield block, Response._make(torch.cat(column).cpu() for column in zip(*parts, strict=True))


def predict(
    trained: Trained, items: Iterable[Item], hardware: Hardware, decision: Decision, top_k: int, min_confidence: float
) -> Iterator[Prediction]:
    if top_k < 1:
        raise TailwiseError(f"top_k must be 1 or more, not {top_k}.")
    if not 0 <= min_confidence <= 1:
        raise TailwiseError(f"The minimum confidence must lie between 0 and 1, not {min_confidence:g}.")
    for block, response in responses(trained, items, hardware):
        yield from decided(block, response, decision, trained.classes, top_k, min_confidence)


def decided(
    block: Block, response: Response, decision: Decision, classes: Sequence[str], top_k: int, min_confidence: float
) -> Iterator[Prediction]:
    probabilities, chosen, is_far = decision(response.logits, response.distances)
    best = probabilities.scatter(1, chosen[:, None], 2).topk(min(top_k, len(classes))).indices
    rows = zip(block.names, block.errors, best.tolist(), probabilities.gather(1, best).tolist(), is_far, strict=True)
    for name, error, labels, confidences, far in rows:
        if error is not None:
            yield Prediction(name or None, None, None, error, ())
            continue
        top = tuple(zip((classes[label] for label in labels), confidences, strict=True))
        unknown = bool(far) or top[0][1] < min_confidence
        yield Prediction(
            name or None, word_for_unknown(classes) if unknown else top[0][0], top[0][1], None, top, unknown
        )
