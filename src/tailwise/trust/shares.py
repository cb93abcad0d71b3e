"""How common each class is in a batch, by the EM of Saerens et al. (2002), with a bootstrap for the intervals.

Each column of the matrices here is one draw of the bootstrap, and the first has the images as they are.
"""

import numpy as np
import torch
from scipy.special import softmax
from scipy.stats import binom

from tailwise.catalogue.answers import Answers
from tailwise.trust import calibration, withholding

LEVEL = 0.9
_DRAWS, _MOST_ROWS, _MOST_LOGITS = 200, 2**15, 2**22
_SHRINKAGE = 8  # as many images as say that a class needs no bias
_STEPS, _SETTLED = 300, 1e-5
_FAR, _TOO_MANY, _ENOUGH = 0.9, 0.3, 10  # a quantile of the held-out distances, and a share of a batch beyond it


def most_rows(classes: int) -> int:
    return min(_MOST_ROWS, max(1024, _MOST_LOGITS // classes))


def estimate(held: Answers, shift: np.ndarray, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's share of the images with those `logits`, and the two ends of its interval.

    `shift` makes the classes equally likely beforehand, in those and in the `held` answers.
    """
    rows = np.sort(withholding.in_turns(held.labels)[: most_rows(len(shift))])
    known, labels, rng = np.asarray(held.logits[rows]), held.labels[rows], np.random.default_rng(0)
    sizes = np.bincount(labels, minlength=len(shift))
    is_scored, places = sizes > 0, (sizes > 0).cumsum() - 1
    known, labels, prior = known[:, is_scored], places[labels], (shift + np.log(sizes.clip(1)))[is_scored]
    factors = rng.standard_exponential((len(shift), _DRAWS))  # all that is known of a class with no answer
    factors[:, 0], clusters = 1, np.unique(held.clusters[rows], return_inverse=True)[1]
    weights = _weights(clusters.max() + 1, rng)[clusters]
    for draws in (1, 1, 1, _DRAWS):  # the temperature and the biases in turn
        biases = prior + np.log(factors[is_scored, 0])
        temperature = calibration.fit_temperature(*map(torch.from_numpy, (known, labels, biases)))
        factors[is_scored, :draws] = _factors(_probabilities(known / temperature + prior), labels, weights[:, :draws])
    likelihoods = _probabilities(logits / temperature + shift)
    shares = _likeliest(likelihoods, factors.astype(np.float32), rng)
    ends = np.quantile(shares[:, 1:], [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=1)
    return shares[:, 0], np.stack([np.minimum(ends[0], shares[:, 0]), np.maximum(ends[1], shares[:, 0])], 1)


def _probabilities(logits: np.ndarray) -> np.ndarray:
    return softmax(logits, 1).clip(1e-12).astype(np.float32)


def _weights(count: int, rng: np.random.Generator) -> np.ndarray:
    """The Bayesian bootstrap's, in which a small class never vanishes."""
    weights = rng.standard_exponential((count, _DRAWS), np.float32)
    weights[:, 0] = 1
    return weights


def _factors(probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """What to multiply each class's likelihood by, so that the held-out images would be counted rightly."""
    sizes, totals = np.bincount(labels)[:, None], np.zeros((probabilities.shape[1], weights.shape[1]))
    np.add.at(totals, labels, weights)
    weights, factors = (weights * (sizes / totals)[labels]).astype(np.float32), np.ones(totals.shape, np.float32)
    for _ in range(_STEPS // 10):
        factors[:] = (sizes + _SHRINKAGE) / (probabilities.T @ (weights / (probabilities @ factors)) + _SHRINKAGE)
    return factors


def _likeliest(likelihoods: np.ndarray, factors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each class starts with Jeffreys's half an image, or a small batch would rule out one that it may well have."""
    weights, extra = _weights(len(likelihoods), rng), rng.gamma(0.5, size=factors.shape).astype(np.float32)
    shares: np.ndarray = np.full_like(factors, 1 / len(factors))
    extra[:, 0] = 0.5
    weights, extra = weights / weights.sum(0), extra / np.float32(len(likelihoods))
    for _ in range(_STEPS):
        before, scaled = shares, (shares + extra) * factors
        shares = (scaled * (likelihoods.T @ (weights / (likelihoods @ scaled)))).clip(1e-12)
        if np.abs(shares - before).max() < _SETTLED:
            break
    return shares


def are_unlike(held: Answers, distances: np.ndarray, guesses: np.ndarray) -> bool:
    """Whether far more of a batch lie far out than of the held-out images of the classes that they are taken for."""
    edges = np.full(len(held.of.classes), np.inf)
    sizes = np.bincount(held.labels, minlength=len(edges))
    for label in np.flatnonzero(sizes >= _ENOUGH):
        edges[label] = np.quantile(held.distances[held.labels == label], _FAR)
    # A class of a few images cannot show its own edge, and lies further out than the rest.
    edges[sizes < _ENOUGH] = np.quantile(held.distances, 0.99)
    far = int(np.sum(distances > edges[guesses]))
    return bool(far > _TOO_MANY * len(distances) and binom.sf(far - 1, len(distances), 1 - _FAR) < 0.001)
