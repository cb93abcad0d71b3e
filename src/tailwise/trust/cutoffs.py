"""Calibrating each of several labels on held-out logits: its probabilities, and the logit at which it is given."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit, logit

from tailwise.networks.predictor import LabelRule
from tailwise.trust.thresholds import CONFIDENCE

FEWEST = 10  # positives, for a label to be calibrated alone


class Held(NamedTuple):
    """One label's held-out images."""

    logits: np.ndarray
    has: np.ndarray
    is_far: np.ndarray


def rules(held: Sequence[Held], shares: Sequence[float]) -> list[LabelRule]:
    """Labels with few positives share one slope and one cutoff. `shares` say how common each is."""
    few = [one for one in held if one.has.sum() < FEWEST]
    pool = Held(*map(np.concatenate, zip(*(few if sum(one.has.sum() for one in few) >= FEWEST else held), strict=True)))
    shared, share = LabelRule(slope=1, offset=0, cutoff=0), 0.5
    if min(pool.has.sum(), (~pool.has).sum()) >= FEWEST:
        shared, share = _fitted(pool), float(pool.has.mean())
    return [
        _fitted(one)
        if one.has.sum() >= FEWEST and not one.has.all()
        else shared.model_copy(update={"offset": shared.offset + float(logit(own) - logit(share))})
        for one, own in zip(held, shares, strict=True)
    ]


def _fitted(held: Held) -> LabelRule:
    """Platt scaling. Of calibrated probabilities, F1 is best above half of itself (Lipton, Elkan and Naryanaswamy)."""
    logits, positives, negatives = held.logits.astype(float), held.has.sum(), (~held.has).sum()
    targets = np.where(held.has, (positives + 1) / (positives + 2), 1 / (negatives + 2))

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        odds = line[0] * logits + line[1]
        errors = expit(odds) - targets
        return np.mean(np.logaddexp(0, odds) - targets * odds), np.array([errors @ logits, errors.sum()]) / len(odds)

    slope, offset = minimize(loss, [1.0, 0.0], jac=True, bounds=[(0.01, None), (None, None)]).x
    best = (2 * held.has[np.argsort(-logits)].cumsum() / (positives + 1 + np.arange(len(logits)))).max()
    return LabelRule(slope=slope, offset=offset, cutoff=(logit(best / 2) - offset) / slope)


def boost(held: Held, rule: LabelRule, recall: float) -> float:
    """The least to add to its logit. A few more are found than `recall` asks for, so that it holds for new images."""
    ranked = np.sort(held.logits[held.has & ~held.is_far])[::-1]
    wanted = min(len(ranked), int(stats.binom.ppf(CONFIDENCE, held.has.sum(), recall)) + 1)
    return max(0.0, rule.cutoff - float(ranked[wanted - 1]) + 1e-3)
