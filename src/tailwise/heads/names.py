"""What a class's name adds to a head's logits.

A name scores an image by their embeddings' product. How far each name is trusted follows from its own class's images,
and how much the trusted ones count beside the head is fitted to held-out logits, as in stacking. docs/names.md has the
formulas, and docs/results-photos.md says how the constants were chosen.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit

from tailwise.networks.head import Names

_SCALE, _TOP = 112, 5  # logits for a unit of cosine, as SigLIP has it; and the lead that a head's are scaled to
_SMALL = 3  # a class of so many images is half way from a large one to none
_SCATTER = 2.5  # how far images lie from their class's mean, over how far that lies from the others, in squares
_LEAST_FIT, _LEAST_CHANCE, _USUAL_CHANCE, _LEAST_TRUST = 0.15, 0.04, 0.07, 0.25
_PLAIN_FIT, _OF_LEAD = 10.0, 0.8  # what a text's own logit must reach to vouch for an image
_COMPARED = 256  # classes, to see how well names fit by chance
# The weights of the `terms` where no held-out image says otherwise: among large classes, and among classes of one.
_AMONG_LARGE, _AMONG_LONE = np.array([[1.0, 0.3, 0.5, 0.3, 0.0, 1.5, 0.0], [0.4, 0.6, 0.5, 0.3, 0.0, 1.5, 0.0]])
_DOUBT = np.array([0.5, 0.3, 0.3, 0.15, 1.5, 1.5, 1.0])  # and their standard deviations
_BOUNDS = [(0.05, None), (0, None), (0, None), (0, 1), *[(None, None)] * 3]


class Words(NamedTuple):
    """The texts that may stand for each class, such as its description, its name and its former names."""

    texts: np.ndarray
    labels: np.ndarray
    vectors: np.ndarray

    @classmethod
    def of(cls, vocabulary: Mapping[str, Mapping[str, np.ndarray]], classes: Sequence[str]) -> Self:
        """From each class's texts with their embeddings. Some may have none."""
        rows = [
            (text, c, vector) for c, name in enumerate(classes) for text, vector in vocabulary.get(name, {}).items()
        ]
        texts, labels, vectors = zip(*rows, strict=True)
        return cls(np.array(texts, dtype=object), np.array(labels), np.stack(vectors))

    def among(self, classes: np.ndarray) -> "Words":
        """Those of the classes in a mask."""
        return Words(*(column[classes[self.labels]] for column in self))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)


@dataclass(frozen=True)
class Prior:
    """The names' scores for an embedding x are `rows` · (x − `centre`)."""

    chosen: np.ndarray  # each class's place among the words, or -1
    trust: np.ndarray  # the chance that its text describes it
    rows: np.ndarray
    shared: np.ndarray  # what was taken off each of them
    centre: np.ndarray
    counts: np.ndarray
    lead: float  # the score that a trusted name gives its own images

    @classmethod
    def of(cls, words: Words, sums: np.ndarray, counts: np.ndarray, length: float) -> Self:
        """From the `sums` of each class's embeddings, which are about so long. A class of none has its first text."""
        has_images, vectors = counts > 0, _unit(words.vectors.astype(float))
        means = sums / counts.clip(1)[:, None]
        centre = means[has_images].mean(0)
        towards, clarity = _unit(means - centre) * has_images[:, None], (1 + _SCATTER / counts.clip(1)) ** -0.5
        fits = (_unit(vectors - vectors.mean(0)) * towards[words.labels]).sum(1)
        best_first = np.lexsort((-fits, words.labels))
        named, firsts = np.unique(words.labels[best_first], return_index=True)
        chosen, rows, trust = np.full(len(counts), -1), np.zeros_like(means), np.zeros(len(counts))
        chosen[named] = best_first[firsts]
        # What all the names share says nothing of any one. A lone name has only the images' centre to stand against.
        shared = vectors[chosen[named]].mean(0) * (len(named) > 1)
        rows[named] = vectors[chosen[named]] - shared
        trust[named], judged = 1, named[has_images[named]]
        if len(judged):
            trust[judged] = _trust(_unit(rows[judged]), towards[judged], clarity[judged])
        rows *= _SCALE / length
        lead = np.average((rows * (means - centre)).sum(1)[has_images], weights=trust[has_images] + 1e-12)
        return cls(chosen, trust, rows, _SCALE / length * shared, centre, counts, max(0, float(lead)))

    @property
    def _smallness(self) -> np.ndarray:
        return _SMALL / (_SMALL + self.counts)

    @property
    def usual(self) -> np.ndarray:
        """Beside classes that have no name to help them, one that has must fit half as well as it should to gain."""
        has_images = self.counts > 0
        small = self._smallness[has_images].mean()
        share = min(1, small * (_SMALL + 1) / _SMALL)
        usual = _AMONG_LARGE + share * self.trust[has_images].mean() * (_AMONG_LONE - _AMONG_LARGE)
        usual[-1] = -share * (usual[1] + small * usual[2]) * self.lead / 2
        return usual

    def _factors(self) -> tuple[np.ndarray, np.ndarray]:
        """For each class and term: what multiplies its name's score, and what is added whatever the image."""
        trust, small, lean = self.trust, self._smallness, self.rows @ self.centre
        lean -= np.average(lean, weights=trust + 1e-12)  # how much the name suits any of these images
        constants = lean, small, self.counts == 0, np.ones_like(small)
        return np.stack([trust, trust * small], 1), trust[:, None] * np.stack(constants, 1)

    def scores(self, embeddings: np.ndarray) -> np.ndarray:
        return (embeddings - self.centre) @ self.rows.T

    def terms(self, embeddings: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """Shaped (images, classes, terms). The first is the head's `logits`, which must be scaled by `units`."""
        slopes, constants = self._factors()
        has_images = self.counts > 0
        own = (logits - logits[:, has_images].mean(1, keepdims=True)) * has_images
        parts = own[..., None], self.scores(embeddings)[..., None] * slopes
        return np.concatenate([*parts, np.broadcast_to(constants, (len(own), *constants.shape))], 2)

    def layer(self, weights: np.ndarray, units: float) -> Names:
        """It leaves the head's logits on their own scale."""
        (slopes, constants), weights = self._factors(), weights / (weights[0] * units)
        rows, described = (slopes @ weights[1:3])[:, None] * self.rows, self.rows[self.counts == 0] + self.shared
        bias = constants @ weights[3:] - rows @ self.centre
        least = np.full(len(described), max(_PLAIN_FIT, self.shared @ self.centre + _OF_LEAD * self.lead))
        return Names(weight=rows, bias=bias, has_images=self.counts > 0, described=described, least=least)


def _trust(rows: np.ndarray, towards: np.ndarray, clarity: np.ndarray) -> np.ndarray:
    """A name points towards its class by chance, as it does towards the others, or else as the good names do."""
    fits, some = (rows * towards).sum(1) / clarity, slice(None, None, 1 + len(rows) // _COMPARED)
    pairs = rows[some] @ towards[some].T
    others = (pairs / np.sqrt(clarity[some]))[~np.eye(len(pairs), dtype=bool)]
    chance = max(_LEAST_CHANCE, others.std()) if len(rows) > 5 else _USUAL_CHANCE
    least = max(
        _LEAST_FIT, np.median((pairs / clarity[some]).max(1))
    )  # even swapped names show how well a right one fits
    trust = np.full(len(rows), 0.5)
    for _ in range(30):  # expectation and maximisation, for a mixture of two normal distributions
        good = max(least, np.average(fits, weights=trust * clarity + 1e-12))
        trust = expit(logit((trust.sum() + 0.5) / (len(rows) + 1)) + clarity * good * (fits - good / 2) / chance**2)
    return ((trust - _LEAST_TRUST) / (1 - _LEAST_TRUST)).clip(0)


def units(logits: np.ndarray) -> float:
    """What to multiply a head's logits by, so that they are on one scale whatever its method."""
    return _TOP / max(float((logits.max(1) - logits.mean(1)).mean()), 1e-6)


class Evidence(NamedTuple):
    """Held-out images, among some of the classes."""

    terms: np.ndarray
    labels: np.ndarray
    worth: np.ndarray  # how many images each counts as


def weights(usual: np.ndarray, evidence: Sequence[Evidence]) -> np.ndarray:
    """The likeliest, starting from the `usual` ones. The problem is convex."""

    def objective(steps: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = steps @ steps / 2, steps.copy()
        for terms, labels, worth in evidence:
            log_p = log_softmax(terms @ (usual + _DOUBT * steps).astype(terms.dtype), 1)
            errors, own = np.exp(log_p.clip(-60)), (np.arange(len(labels)), labels)
            errors[own] -= 1
            loss -= worth @ log_p[own]
            gradient += _DOUBT * np.tensordot(errors * worth[:, None].astype(terms.dtype), terms, 2)
        return loss, gradient

    bounds = [
        tuple(None if end is None else (end - middle) / doubt for end in ends)
        for ends, middle, doubt in zip(_BOUNDS, usual, _DOUBT, strict=True)
    ]
    found = minimize(objective, np.zeros(len(usual)), jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-5)
    return usual + _DOUBT * found.x
