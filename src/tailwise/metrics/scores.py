"""How well one model labels one set of images."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from sklearn.metrics import precision_recall_fscore_support

Scores = dict[str, Any]
GROUPS = ("many", "medium", "few")
_CONFUSIONS = 15


def group_of(training_count: int) -> str:
    return "many" if training_count > 100 else "medium" if training_count >= 20 else "few"


def mean(values: Iterable[float | None]) -> float | None:
    """The mean of the values that exist."""
    present = [value for value in values if value is not None]
    return fmean(present) if present else None


def score(labels: np.ndarray, predicted: np.ndarray, classes: Sequence[str], counts: Sequence[int]) -> Scores:
    """Means over classes cover those that have images to score. `counts` are the training counts."""
    table = precision_recall_fscore_support(labels, predicted, labels=np.arange(len(classes)), zero_division=0)
    rows: dict[str, dict[str, Any]] = {
        name: {
            "training_count": int(count),
            "support": int(support),
            "precision": float(precision),
            "recall": float(recall) if support else None,
            "f1": float(f1) if support else None,
        }
        for name, count, precision, recall, f1, support in zip(classes, counts, *table, strict=True)
    }
    confused = Counter(zip(labels[labels != predicted].tolist(), predicted[labels != predicted].tolist(), strict=True))
    return {
        "accuracy": float((labels == predicted).mean()),
        "balanced_accuracy": mean(row["recall"] for row in rows.values()),
        "macro_f1": mean(row["f1"] for row in rows.values()),
        "groups": {
            group: mean(row["recall"] for row in rows.values() if group_of(row["training_count"]) == group)
            for group in GROUPS
        },
        "confusions": [
            {"label": classes[label], "predicted": classes[other], "count": count}
            for (label, other), count in confused.most_common(_CONFUSIONS)
        ],
        "classes": rows,
    }


def accuracy_on(scores: Mapping[str, Any], classes: Iterable[str]) -> float | None:
    """Accuracy on the pooled images of some of the classes."""
    rows = [row for name in classes if (row := scores["classes"][name])["support"]]
    images = sum(row["support"] for row in rows)
    return sum(round(row["recall"] * row["support"]) for row in rows) / images if images else None


def main_split(record: Mapping[str, Any]) -> str | None:
    """The split that a run is judged by."""
    return next((split for split in ("test", "validation") if split in record), None)
