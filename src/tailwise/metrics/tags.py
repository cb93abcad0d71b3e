"""How well a model gives several labels an image. A label is scored on the images that were asked about it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tailwise.data.tags import UNASKED, YES
from tailwise.metrics.scores import mean

HEADLINES = ("mean_average_precision", "macro_f1")
_DRAWS, _FEWEST_DRAWS, _WORK = 400, 40, 2**28


class Given(NamedTuple):
    """A row for each image. A probability that is NaN was not to be had, and is not scored."""

    probabilities: np.ndarray
    chosen: np.ndarray  # a mask, which is empty for an unknown image
    is_far: np.ndarray


def average_precision(is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row of `weights`, as scikit-learn defines it. NaN without a positive."""
    order = np.argsort(-scores, kind="stable")
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    hits, seen = ((weights[:, order] * kept).cumsum(1, dtype=float)[:, ends] for kept in (is_positive[order], 1))
    with np.errstate(invalid="ignore"):
        return (np.diff(hits, prepend=0) * hits / seen.clip(1)).sum(1) / hits[:, -1]


def draws(clusters: np.ndarray, labels: int) -> np.ndarray:
    """Weights of the images: all 1 in the first row, and in the others a bootstrap of the `clusters`."""
    numbers, rng = np.unique(clusters, return_inverse=True)[1], np.random.default_rng(0)
    count, size = (
        np.clip(_WORK // max(1, len(clusters) * max(labels, 16)), _FEWEST_DRAWS, _DRAWS),
        numbers.max(initial=0) + 1,
    )
    drawn = rng.multinomial(size, np.full(size, 1 / size), count)
    return np.vstack([np.ones(size), drawn]).astype(np.float32)[:, numbers]


def measures(states: np.ndarray, given: Given, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Each shaped (rows of `weights`, labels). They are NaN for a label that no image has."""
    result = {
        key: np.full((len(weights), states.shape[1]), np.nan)
        for key in ("average_precision", "precision", "recall", "f1")
    }
    for label, (own, scores, chosen) in enumerate(zip(states.T, given.probabilities.T, given.chosen.T, strict=True)):
        asked = (own != UNASKED) & ~np.isnan(scores)
        if (has := own[asked] == YES).any():
            part, said = weights[:, asked], chosen[asked]
            hits, positives, answers = (part @ mask.astype(np.float32) for mask in (has & said, has, said))
            positives = np.where(positives > 0, positives, np.nan)
            result["average_precision"][:, label] = average_precision(has, scores[asked], part)
            result["precision"][:, label], result["recall"][:, label] = hits / answers.clip(1), hits / positives
            result["f1"][:, label] = 2 * hits / (positives + answers)
    return result


def means(values: np.ndarray) -> np.ndarray:
    """Over the labels that have a value."""
    present = ~np.isnan(values)
    return np.where(present.any(1), np.nansum(values, 1) / present.sum(1).clip(1), np.nan)


def ends(values: np.ndarray, comparisons: int = 1) -> list[float] | None:
    """The 95% interval of the first value, from the others. It holds for so many `comparisons` at once."""
    if not len(drawn := values[1:][~np.isnan(values[1:])]) or np.isnan(values[0]):
        return None
    low, high = np.quantile(drawn, [0.025 / comparisons, 1 - 0.025 / comparisons])
    return [float(min(low, values[0])), float(max(high, values[0]))]


def are_right(states: np.ndarray, given: Given) -> np.ndarray:
    return ((states == UNASKED) | (given.chosen == (states == YES))).all(1) & ~given.is_far


def scores(
    states: np.ndarray,
    given: Given,
    classes: Sequence[str],
    counts: Sequence[int | None],
    clusters: np.ndarray,
    unknown_labels: Mapping[str, int],
) -> dict[str, Any]:
    found = measures(states, given, draws(clusters, len(classes)))
    overall = dict(zip(HEADLINES, (means(found[key]) for key in ("average_precision", "f1")), strict=True))
    states = np.where(np.isnan(given.probabilities), UNASKED, states)
    return {
        **{key: _number(values[0]) for key, values in overall.items()},
        "accuracy": mean(are_right(states, given).tolist()),
        "intervals": {key: ends(values) for key, values in overall.items()},
        "images": len(states),
        "turned_away": mean(given.is_far.tolist()),
        "classes": {
            name: {
                "training_count": counts[label],
                "support": int(np.sum(states[:, label] == YES)),
                "asked": int(np.sum(states[:, label] != UNASKED)),
                **{key: _number(values[0, label]) for key, values in found.items()},
                "interval": ends(found["average_precision"][:, label]),
            }
            for label, name in enumerate(classes)
        },
        "unknown_labels": dict(unknown_labels),
        "already_learnt": 0,
        "scored_learnt_images": False,
    }


def _number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
