"""Getting a network's answers for images that it has not learnt, and what the rule makes of them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from tailwise.catalogue import copies
from tailwise.catalogue.answers import Answers
from tailwise.catalogue.samples import Samples
from tailwise.common import arrays
from tailwise.common.progress import log
from tailwise.data.examples import Examples
from tailwise.engine.feed import Feed
from tailwise.engine.hardware import Hardware
from tailwise.engine.inference import in_batches
from tailwise.networks.predictor import Decision, Predictor, Response, Verdict


def responses(predictor: Predictor, examples: Examples, hardware: Hardware) -> Iterator[Response]:
    hardware.place(predictor)
    with hardware.tuned():
        yield from in_batches(predictor.respond, Feed(examples, hardware.device), hardware)


def heard(predictor: Predictor, examples: Examples, hardware: Hardware) -> tuple[np.ndarray, np.ndarray]:
    """The logits and the distances."""
    logits = arrays.empty((len(examples), len(predictor.network.head.weight)), np.float32)
    distances, done = np.empty(len(examples), np.float32), 0
    for part in responses(predictor, examples, hardware):
        rows = slice(done, done := done + len(part.logits))
        logits[rows], distances[rows] = part.logits.cpu().numpy(), part.distances.cpu().numpy()
    return logits, distances


def answers(predictor: Predictor, images: Samples, asked: np.ndarray, hardware: Hardware) -> Answers:
    """For the rows that are `asked` about, a mask, all of which are stored."""
    rows = np.flatnonzero(asked)
    return Answers(
        images, rows, *heard(predictor, images.examples(asked), hardware), copies.related(images.select(rows))
    )


def of_measured(
    predictor: Predictor, images: Samples, is_learnt: np.ndarray, hardware: Hardware, *, keep_copies: bool = False
) -> Answers:
    """For all that have a class's label and, unless it is to `keep_copies`, are not among those that it has learnt."""
    is_known, is_learnt = images.labels >= 0, is_learnt & (images.labels >= 0)
    return replace(
        answers(predictor, images, is_known & (keep_copies | ~is_learnt), hardware),
        unknown_labels=dict(Counter(images.label_names[~is_known])),
        already_learnt=0 if keep_copies else int(is_learnt.sum()),
        is_learnt=keep_copies and bool(is_learnt.any()),
    )


def learnt(images: Samples, samples: Samples, split: str) -> np.ndarray:
    """A mask of the `images` that are learnt among the `samples`, and would flatter a score. The user is told."""
    is_learnt = copies.are_learnt(images, samples) & (images.labels >= 0)
    if is_learnt.any():
        log.warning(
            f"Not scoring {is_learnt.sum():,} of {np.sum(images.labels >= 0):,} {split} images: the model has learnt "
            f"them, such as {images['name'][is_learnt][0]}."
        )
    return is_learnt


class Judged(NamedTuple):
    given: np.ndarray  # the labels that the user gets, with -1 for unknown
    chosen: np.ndarray  # the best guesses
    confidence: np.ndarray  # in those


def verdicts(of: Answers, decision: Decision) -> Iterator[Verdict]:
    """A part at a time, since the logits may not fit in memory."""
    for part in arrays.slices(*of.logits.shape):
        yield decision(torch.tensor(of.logits[part]), torch.tensor(of.distances[part]))


def judged(of: Answers, decision: Decision) -> Judged:
    result, done = Judged(*(np.empty(len(of.logits), kind) for kind in (np.int64, np.int64, np.float32))), 0
    for verdict in verdicts(of, decision):
        rows = slice(done, done := done + len(verdict.chosen))
        result.given[rows], result.chosen[rows] = verdict.answers, verdict.chosen
        result.confidence[rows] = verdict.probabilities.gather(1, verdict.chosen[:, None])[:, 0]
    return result
