"""`tailwise count`: how many images of each class a batch holds."""

import math
from collections.abc import Iterable
from typing import TypedDict

import numpy as np

from tailwise.catalogue.answers import Answers
from tailwise.common import progress
from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.data.listing import Item
from tailwise.engine.hardware import Hardware
from tailwise.store.trained import Trained
from tailwise.trust import shares, validation
from tailwise.workflows import predict

_FEWEST = 10  # held-out images


class Counted(TypedDict):
    count: float
    interval: list[int]
    share: float  # of the images that are not unknown
    labelled: int  # how many `predict` gives this label


class Counts(TypedDict):
    """What `count` returns. It is a plain dictionary."""

    images: int  # that could be read
    unreadable: int
    unknown: int
    is_unlike_training: bool | None  # None for a model that cannot tell
    classes: dict[str, Counted]


def count(trained: Trained, items: Iterable[Item], hardware: Hardware) -> Counts:
    if trained.has_several_labels:
        raise TailwiseError(
            "`count` is for one label an image. For several, add up the columns of `predict --probabilities`."
        )
    held, decision = _held_out(trained), trained.decision()
    labelled, failed, last = np.zeros(len(trained.classes) + 1, np.int64), 0, ""
    kept, stride = list[tuple[np.ndarray, ...]](), 1  # of a very large batch, every so many images
    with progress.bar("Counting", None) as advance:
        for block, (_, logits, distances) in predict.responses(trained, items, hardware):
            errors = [
                f"{name or 'an image'}: {error}" for name, error in zip(block.names, block.errors, strict=True) if error
            ]
            is_read, failed, last = [error is None for error in block.errors], failed + len(errors), [last, *errors][-1]
            verdict = decision(logits[is_read], distances[is_read])
            numbers = labelled.sum() + np.arange(sum(is_read))
            np.add.at(labelled, verdict.answers, 1)
            columns = logits[is_read], distances[is_read], verdict.chosen, verdict.is_far
            kept.append(tuple(np.asarray(column)[numbers % stride == 0] for column in (numbers, *columns)))
            if labelled.sum() > stride * shares.most_rows(len(trained.classes)):
                stride *= 2
                kept = [tuple(column[part[0] % stride == 0] for column in part) for part in kept]
            advance(len(block.names))
    if not labelled.sum():
        raise TailwiseError(
            f"No image could be read. The last was {last}." if failed else "There is no image to count."
        )
    if failed:
        log.warning(f"{failed:,} images could not be read, and are not counted, such as {last}.")

    _, heard, far, guesses, is_unknown = map(np.concatenate, zip(*kept, strict=True))
    is_unlike = shares.are_unlike(held, far, guesses) if trained.novelty and held.distances.any() else None
    if is_unlike:
        log.warning(
            "These images look unlike those that the model was measured on, so the counts and their intervals may be "
            "far off. `tailwise find --unfamiliar` shows how. If the camera has changed, label a few hundred, and pass "
            "them to `tailwise extend`."
        )
    known, found, ends = int(labelled[:-1].sum()), np.zeros(len(trained.classes)), np.zeros((len(trained.classes), 2))
    if not is_unknown.all():
        found, ends = shares.estimate(
            held, trained.calibration.shift(trained.counts, "uniform").numpy(), heard[~is_unknown]
        )
    return {
        "images": int(labelled.sum()),
        "unreadable": failed,
        "unknown": int(labelled[-1]),
        "is_unlike_training": is_unlike,
        "classes": {
            name: {
                "count": round(known * float(share), 1),
                "interval": [math.floor(known * low), min(known, math.ceil(round(known * float(high), 3)))],
                "share": round(float(share), 6),
                "labelled": int(given),
            }
            for name, share, (low, high), given in zip(trained.classes, found, ends, labelled, strict=False)
        },
    }


def _held_out(trained: Trained) -> Answers:
    """The user's own calibration images come first, if they have all the classes that the others have."""
    answers = trained.catalogue.answers
    forecast, mine = validation.forecast(answers), answers.get("calibration")
    held = answers.get("validation") or (forecast and forecast.own)
    if mine and (not held or np.isin(held.labels, mine.labels).all()):
        held = mine
    if not held or len(held) < _FEWEST or len(np.unique(held.labels)) < 2:
        raise TailwiseError(
            "Counting needs the model's answers for ten or more images that it has not learnt, and it has not kept "
            "so many. Run `tailwise calibrate MODEL DATA --out OTHER` with labelled ones, and count with that."
        )
    return held
