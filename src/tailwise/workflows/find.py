"""`tailwise find`: ranking unlabelled images, so that the few worth labelling come first."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from tailwise.common import progress
from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.data import names
from tailwise.data.listing import Item
from tailwise.engine.hardware import Hardware
from tailwise.networks.predictor import Response
from tailwise.store.trained import Trained
from tailwise.workflows import predict

Score = Callable[[Response], Tensor]
_BEHIND = 1000  # more than any log-odds


class Match(NamedTuple):
    """An image that `find` ranked, with the model's own answer for it. `path` is "image N" for one in memory."""

    path: str
    score: float
    label: str
    confidence: float


def by_class(trained: Trained, name: str) -> Score:
    """The log-odds of the class, which still differ where probabilities round to 1. Those too far for it come last."""
    label, decision = trained.classes.index(names.one_of(trained.classes, name)), trained.decision()

    def score(response: Response) -> Tensor:
        logits = decision.evidence(response.logits)
        own = logits[:, label].clone()
        logits[:, label] = -float("inf")
        return own - logits.logsumexp(1) - _BEHIND * (response.distances > decision.limits[label])

    return score


def by_likeness(trained: Trained, example: Iterable[Item], hardware: Hardware) -> Score:
    """The cosine to the example's features."""
    if len(example := list(islice(example, 2))) != 1:
        raise TailwiseError("--like takes one image.")
    block, response = next(predict.responses(trained, example, hardware))
    if block.errors[0]:
        raise TailwiseError(f"Cannot read {block.names[0] or 'the example'}: {block.errors[0]}.")
    return lambda other: F.cosine_similarity(other.features, response.features)


def by_unfamiliarity(trained: Trained) -> Score:
    """The distance from all that was learnt, as a share of the limit past which `predict` answers unknown."""
    decision = trained.decision()
    if not decision.has_limits:
        raise TailwiseError(
            "This model cannot tell what is unfamiliar. That needs a fixed encoder and ten images or more. A head "
            "that has those can once it is extended or edited."
        )
    return lambda response: response.distances / decision.limits[decision(response.logits, response.distances).chosen]


def best(trained: Trained, items: Iterable[Item], score: Score, limit: int, hardware: Hardware) -> list[Match]:
    """Only the best so far are held, so memory does not grow with the number of images."""
    if limit < 1:
        raise TailwiseError(f"The limit must be 1 or more, not {limit}.")
    decision, seen, failed, last = trained.decision(), 0, 0, ""

    def matches() -> Iterator[Match]:
        nonlocal seen, failed, last
        with progress.bar("Looking through the images", None) as advance:
            for block, response in predict.responses(trained, items, hardware):
                answers = predict.decided(block, response, decision).predictions(trained.classes)
                for answer, value in zip(answers, score(response).tolist(), strict=True):
                    path, seen = answer.path or f"image {seen}", seen + 1
                    if answer.label is None or answer.confidence is None:
                        failed, last = failed + 1, f"{path}: {answer.error}"
                    else:
                        yield Match(path, value, answer.label, answer.confidence)
                advance(len(block.names))

    found = heapq.nlargest(limit, matches(), key=lambda match: match.score)
    if failed and not found:
        raise TailwiseError(f"No image could be read. The last was {last}.")
    if failed:
        log.warning(f"{failed:,} of {seen:,} images could not be read, such as {last}.")
    return found
