"""Scores, with their intervals, and the curves that the report draws."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tailwise.catalogue import copies
from tailwise.catalogue.answers import Answers
from tailwise.metrics.intervals import range_of_test
from tailwise.metrics.scores import Scores, in_full
from tailwise.networks.predictor import Decision
from tailwise.trust.answering import judged, verdicts

_RAREST, _POINTS, _BINS = 6, 60, 10
_TESTED = 1 / 4  # the size of a test set, as a share of the training set, in the usual split of 80 to 20


def scores(answers: Answers, decision: Decision, counts: np.ndarray) -> Scores:
    """Of the labels that `predict` gives."""
    return _scores(answers, judged(answers, decision).given, counts)


def _scores(of: Answers, given: np.ndarray, counts: np.ndarray) -> Scores:
    result = in_full(of.labels, given, of.of.classes, counts.tolist(), of.clusters, of.unknown_labels)
    result["already_learnt"], result["scored_learnt_images"] = of.already_learnt, of.is_learnt
    return result


def with_forecasts(answers: Answers, kinds: Mapping[str, Answers], decision: Decision, counts: np.ndarray) -> Scores:
    """The same with a forecast of each kind. The intervals are then the range in which a test's score should lie."""
    given = {part: judged(part, decision).given for part in dict.fromkeys([answers, *kinds.values()])}
    each = {part: _scores(part, labels, counts) for part, labels in given.items()}
    if not kinds:
        return each[answers]
    ranges = np.array([_ranges(part, labels, _TESTED * counts.sum()) for part, labels in given.items()])
    result = each[answers].copy()
    result["intervals"] = {
        name: [float(ends.min()), float(ends.max())]
        for name, ends in zip(result["intervals"], ranges.swapaxes(0, 1), strict=True)
    }
    result["forecasts"] = {
        kind: {
            "accuracy": one["accuracy"],
            "balanced_accuracy": one["balanced_accuracy"],
            "intervals": one["intervals"],
        }
        for kind, one in ((kind, each[part]) for kind, part in kinds.items())
    }
    return result


def _ranges(answers: Answers, given: np.ndarray, further: float) -> list[list[float]]:
    """Of accuracy and of balanced accuracy, on so many `further` images."""
    labels, groups = answers.labels, copies.related(answers.samples)
    return [
        range_of_test(given == labels, strata, answers.clusters, groups, further) for strata in (0 * labels, labels)
    ]


def curves(answers: Answers, decision: Decision, counts: np.ndarray) -> dict[str, Any]:
    (_, chosen, confidence), labels = judged(answers, decision), answers.labels
    order = np.argsort(counts, kind="stable")
    rarest = order[np.isin(order, labels)][:_RAREST]
    within = np.concatenate([verdict.probabilities[:, rarest].numpy() for verdict in verdicts(answers, decision)])
    within *= answers.distances[:, None] <= decision.limits.numpy()[rarest]
    return {
        "reliability": reliability(confidence, chosen == labels),
        "precision_recall": {
            answers.of.classes[c]: _precision_recall(labels == c, own) for c, own in zip(rarest, within.T, strict=True)
        },
    }


def reliability(confidence: np.ndarray, is_right: np.ndarray) -> list[dict[str, float]]:
    """For each tenth of confidence that occurs: its mean, and how often those answers are right."""
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return [
        {
            "confidence": float(confidence[rows].mean()),
            "accuracy": float(is_right[rows].mean()),
            "images": int(rows.sum()),
        }
        for rows in (bins == number for number in np.unique(bins))
    ]


def _precision_recall(is_member: np.ndarray, probability: np.ndarray) -> dict[str, list[float]]:
    """The best precision at each recall."""
    from sklearn.metrics import precision_recall_curve

    precision, recall, _ = precision_recall_curve(is_member, probability)
    levels = np.unique(recall[recall > 0])
    levels = levels[np.unique(np.linspace(0, len(levels) - 1, _POINTS).round().astype(int))]
    best = [float(precision[recall >= level].max()) for level in levels]
    return {"recall": levels.round(4).tolist(), "precision": np.round(best, 4).tolist()}
