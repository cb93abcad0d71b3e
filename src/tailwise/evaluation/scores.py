"""Scores, with their intervals, and the curves that the report draws."""

from typing import Any

import numpy as np
from sklearn.metrics import precision_recall_curve

from tailwise.data import copies
from tailwise.evaluation.answers import Answers
from tailwise.metrics.scores import Scores, in_full
from tailwise.networks.predictor import Decision

_RAREST, _POINTS, _BINS = 6, 60, 10


def scores(answers: Answers, decision: Decision, counts: np.ndarray) -> Scores:
    """Of the labels that `predict` gives. Where there are two forecasts, the intervals span both."""
    of = answers.of
    clusters = copies.related(of.images) if of.clusters is None else of.clusters
    given = decision(answers.logits, answers.distances).answers
    result = in_full(answers.labels, given, of.images.classes, counts.tolist(), clusters, of.unknown_labels)
    if answers.of_alike:
        both = {"new_scenes": result, "like_these": scores(answers.of_alike, decision, counts)}
        spans = {name: np.array([one["intervals"][name] for one in both.values()]) for name in result["intervals"]}
        result = result | {
            "forecasts": {kind: {key: one[key] for key in (*spans, "intervals")} for kind, one in both.items()},
            "intervals": {name: [float(ends.min()), float(ends.max())] for name, ends in spans.items()},
        }
    return result | {"already_learnt": of.already_learnt, "scored_learnt_images": of.is_learnt}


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
