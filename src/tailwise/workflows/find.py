"""`tailwise find`: ranking unlabelled images, so that the few worth labelling come first."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tailwise.common import progress
from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.data import names
from tailwise.data.images import crops
from tailwise.data.listing import Item
from tailwise.engine.hardware import Hardware
from tailwise.networks.predictor import Response
from tailwise.store.trained import Trained
from tailwise.workflows import predict

Score = Callable[[Response], Tensor]
_BEHIND = 1000  # more than any log-odds
_TOLD = 5  # groups


class Match(NamedTuple):
    """An image that `find` ranked, with the model's own answer for it. `path` is "image N" for one in memory.

    Unfamiliar images that look alike share a `group`.
    """

    path: str
    score: float
    label: str
    confidence: float
    group: int | None = None


def by_class(trained: Trained, name: str) -> Score:
    """The log-odds of the class, which still differ where probabilities round to 1. Those too far for it come last."""
    label, decision = trained.classes.index(names.one_of(trained.classes, name)), trained.decision()

    def score(response: Response) -> Tensor:
        logits = decision.evidence(response.logits)
        own = logits[:, label].clone()
        logits[:, label] = -float("inf")
        return (
            own
            - (0 if trained.has_several_labels else logits.logsumexp(1))
            - _BEHIND * (response.distances > decision.limits[label])
        )

    return score


def by_likeness(trained: Trained, example: Iterable[Item], hardware: Hardware) -> Score:
    """The cosine to the example's features."""
    if len(example := list(islice(example, 2))) != 1:
        raise TailwiseError("--like takes one image.")
    block, response = next(predict.responses(trained, example, hardware))
    if block.errors[0]:
        raise TailwiseError(f"Cannot read {block.names[0] or 'the example'}: {block.errors[0]}.")
    return lambda other: F.cosine_similarity(other.features, response.features)


def by_text(trained: Trained, text: str) -> Score:
    """The cosine to the text's embedding."""
    from tailwise.encoders import words

    if not any(map(str.isalnum, text)):
        raise TailwiseError('--text is empty. Say what to look for, as in --text "a torn sleeve".')
    wanted = torch.from_numpy(words.embedded([words.plain(text)], trained.encoder, trained.origin))
    return lambda response: F.cosine_similarity(_embeddings(trained, response.features), wanted)


def _embeddings(trained: Trained, features: Tensor) -> Tensor:
    standardiser = trained.network.encoder
    return features / standardiser.scale.cpu() + standardiser.centre.cpu()


def by_unfamiliarity(trained: Trained) -> Score:
    """Past 1, an image is stranger than nearly all of the known classes' are."""
    from tailwise.trust import strangeness
    from tailwise.trust.validation import Folds
    from tailwise.workflows.steps import resolving

    decision, samples = trained.decision(), trained.classed().without_empty_classes()
    if not decision.has_limits:
        raise TailwiseError(
            "This model cannot tell what is unfamiliar. That needs a fixed encoder and ten images or more. A head "
            "that has those can once it is extended or edited."
        )
    if trained.has_several_labels:
        return lambda response: response.distances / decision.limits[0]
    learner = resolving.for_training("frozen", {"method": "balanced-softmax", "device": "cpu"}).learner
    chosen = strangeness.chosen(learner, Folds(samples, 0)) if len(samples) and samples.stores_every_class else None
    if chosen:
        log.info(f"Ranking by {chosen.name}, which best found classes that were withheld (AUROC {chosen.auroc:.1%}).")

    def score(response: Response) -> Tensor:
        reach = response.distances / decision.limits[decision(response.logits, response.distances).chosen]
        if chosen is None:
            return reach
        own = chosen.score(_embeddings(trained, response.features)) * (reach > 0)  # which is 0 where a description fits
        return torch.where(reach > 1, own.maximum(reach), own)

    return score


def grouped(trained: Trained, found: Sequence[tuple[Match, Tensor]]) -> list[Match]:
    """With groups among those that fit no class."""
    from tailwise.trust import strangeness

    matches, strange = [match for match, _ in found], [features for match, features in found if match.score >= 1]
    if not strange:
        return matches
    embeddings = _embeddings(trained, torch.stack(strange))
    numbers = strangeness.groups(embeddings.numpy(), trained.classed().memory).tolist()
    matches[: len(numbers)] = [
        one._replace(group=number or None) for one, number in zip(matches, numbers, strict=False)
    ]
    for number in range(1, min(max(numbers), _TOLD) + 1):
        own = [match for match in matches if match.group == number]
        label, _ = Counter(match.label for match in own).most_common(1)[0]
        log.info(
            f"Group {number}: {len(own):,} images look alike and fit no class, such as {own[0].path}. Most get {label}."
        )
    return matches


def best(
    trained: Trained, items: Iterable[Item], score: Score, limit: int, hardware: Hardware
) -> list[tuple[Match, Tensor]]:
    """Each with its features. Only the best so far are held, so memory does not grow with the number of images."""
    if limit < 1:
        raise TailwiseError(f"The limit must be 1 or more, not {limit}.")
    decision, seen, failed, last = trained.decision(), 0, 0, ""

    def matches() -> Iterator[tuple[Match, Tensor]]:
        nonlocal seen, failed, last
        with progress.bar("Looking through the images", None) as advance:
            for block, response in predict.responses(trained, items, hardware):
                answers = predict.decided(block, response, decision).predictions(trained.classes)
                for answer, value, features in zip(answers, score(response).tolist(), response.features, strict=True):
                    path, seen = crops.named(answer.path or f"image {seen}", answer.box), seen + 1
                    if answer.label is None or answer.confidence is None:
                        failed, last = failed + 1, f"{path}: {answer.error}"
                    else:
                        yield Match(path, value, answer.label, answer.confidence), features.clone()
                advance(len(block.names))

    found = heapq.nlargest(limit, matches(), key=lambda entry: entry[0].score)
    if failed and not found:
        raise TailwiseError(f"No image could be read. The last was {last}.")
    if failed:
        log.warning(f"{failed:,} of {seen:,} images could not be read, such as {last}.")
    return found
