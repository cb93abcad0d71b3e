"""Scores, with their intervals, and the curves that the report draws."""

from typing import Any

import numpy as np
from sklearn.metrics import precision_recall_curve

from tailwise.data import copies
from tailwise.evaluation.answers import Answers, Scored
from tailwise.metrics.intervals import range_of_test
from tailwise.metrics.scores import Scores, in_full
from tailwise.networks.predictor import Decision

_RAREST, _POINTS, _BINS = 6, 60, 10
_TESTED = 1 / 4  # the size of a test set, as a share of the training set, in the usual split of 80 to 20


def scores(answers: Answers, decision: Decision, counts: np.ndarray) -> Scores:
    """Of the labels that `predict` gives. A forecast's intervals are the range in which a test's score should lie."""
    of, given = answers.of, decision(answers.logits, answers.distances).answers
    result = in_full(answers.labels, given, of.images.classes, counts.tolist(), _clusters(of), of.unknown_labels)
    if answers.forecasts:
        names = list(result["intervals"])
        each = {kind: scores(part, decision, counts) for kind, part in answers.forecasts.items()}
        ranges = np.array(
            [_ranges(part, decision, _TESTED * counts.sum()) for part in (answers, *answers.forecasts.values())]
        )
        result["forecasts"] = {kind: {key: one[key] for key in (*names, "intervals")} for kind, one in each.items()}
        result["intervals"] = {
            name: [float(ends.min()), float(ends.max())]
            for name, ends in zip(names, ranges.swapaxes(0, 1), strict=True)
        }
    return result | {"already_learnt": of.already_learnt, "scored_learnt_images": of.is_learnt}


def _clusters(scored: Scored) -> np.ndarray:
    return copies.related(scored.images) if scored.clusters is None else scored.clusters


def _ranges(answers: Answers, decision: Decision, further: float) -> list[list[float]]:
    """Of accuracy and of balanced accuracy, on so many `further` images."""
    labels = answers.labels
    is_right = decision(answers.logits, answers.distances).answers == labels
    clusters, groups = _clusters(answers.of), copies.related(answers.of.images)
    return [range_of_test(is_right, strata, clusters, groups, further) for strata in (0 * labels, labels)]


def curves(answers: Answers, decision: Decision, counts: np.ndarray) -> dict[str, Any]:
    probabilities, chosen, _ = (part.numpy() for part in decision(answers.logits, answers.distances))
    labels, classes = answers.labels, answers.of.images.classes
    rarest = [label for label in np.argsort(counts, kind="stable") if (labels == label).any()][:_RAREST]
    within = {c: probabilities[:, c] * (answers.distances <= decision.limits[c]).numpy() for c in rarest}
    return {
        "reliability": reliability(probabilities[np.arange(len(labels)), chosen], chosen == labels),
        "precision_recall": {classes[c]: _precision_recall(labels == c, within[c]) for c in rarest},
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
    precision, recall, _ = precision_recall_curve(is_member, probability)
    levels = np.unique(recall[recall > 0])
    levels = levels[np.unique(np.linspace(0, len(levels) - 1, _POINTS).round().astype(int))]
    best = [float(precision[recall >= level].max()) for level in levels]
    return {"recall": levels.round(4).tolist(), "precision": np.round(best, 4).tolist()}
