"""How well one model labels one set of images."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, NotRequired, TypedDict

import numpy as np

from tailwise.metrics.intervals import interval

GROUPS = ("many", "medium", "few")
_CONFUSIONS = 15


class ClassScores(TypedDict):
    """One class's scores. Those that need images to score are None without any."""

    training_count: int | None
    support: int
    precision: float
    recall: float | None
    f1: float | None
    turned_away: NotRequired[float | None]


class Confusion(TypedDict):
    label: str
    predicted: str
    count: int


class Headlines(TypedDict):
    accuracy: float | None
    balanced_accuracy: float | None


class Forecast(Headlines):
    intervals: dict[str, list[float] | None]


class Counted(Headlines):
    macro_f1: float | None
    groups: dict[str, float | None]
    confusions: list[Confusion]
    classes: dict[str, ClassScores]


class Scores(Counted, Forecast):
    """The type of what `evaluate` returns: a plain dictionary, with the keys that docs/predicting.md describes."""

    turned_away: float | None
    unknown_labels: dict[str, int]
    already_learnt: int
    scored_learnt_images: bool
    forecasts: NotRequired[dict[str, Forecast]]


def group_of(training_count: int) -> str:
    return "many" if training_count > 100 else "medium" if training_count >= 20 else "few"


def mean(values: Iterable[float | None]) -> float | None:
    """The mean of the values that exist."""
    present = [value for value in values if value is not None]
    return fmean(present) if present else None


def score(labels: np.ndarray, predicted: np.ndarray, classes: Sequence[str], counts: Sequence[int | None]) -> Counted:
    """Means over classes cover those that have images to score. `counts` are the training counts, if they are known.

    An image that is `predicted` as -1, for unknown, is a miss of its class and a false alarm of none.
    """
    is_wrong = (labels != predicted) & (predicted >= 0)
    table = (
        np.bincount(part, minlength=len(classes)).tolist()
        for part in (labels, labels[labels == predicted], predicted[predicted >= 0])
    )
    rows: dict[str, ClassScores] = {
        name: {
            "training_count": count if count is None else int(count),
            "support": support,
            "precision": hits / max(given, 1),
            "recall": hits / support if support else None,
            "f1": 2 * hits / (support + given) if support else None,
        }
        for name, count, support, hits, given in zip(classes, counts, *table, strict=True)
    }
    confused = Counter(zip(labels[is_wrong].tolist(), predicted[is_wrong].tolist(), strict=True))
    sized = [
        (group_of(row["training_count"]), row["recall"]) for row in rows.values() if row["training_count"] is not None
    ]
    return {
        "accuracy": float((labels == predicted).mean()) if len(labels) else None,
        "balanced_accuracy": mean(row["recall"] for row in rows.values()),
        "macro_f1": mean(row["f1"] for row in rows.values()),
        "groups": {group: mean(recall for own, recall in sized if own == group) for group in GROUPS},
        "confusions": [
            {"label": classes[label], "predicted": classes[other], "count": count}
            for (label, other), count in confused.most_common(_CONFUSIONS)
        ],
        "classes": rows,
    }


def in_full(
    labels: np.ndarray,
    predicted: np.ndarray,
    classes: Sequence[str],
    counts: Sequence[int | None],
    clusters: np.ndarray,
    unknown_labels: Mapping[str, int],
) -> Scores:
    """With the intervals, and what is turned away. Images of one of the `clusters` are not independent evidence."""
    scores = score(labels, predicted, classes, counts)
    unknown = np.bincount(labels[predicted < 0], minlength=len(classes)).tolist()
    for row, count in zip(scores["classes"].values(), unknown, strict=True):
        row["turned_away"] = count / row["support"] if row["support"] else None
    return {
        **scores,  # type: ignore[typeddict-item]
        "intervals": {
            name: interval(labels == predicted, strata, clusters) if len(labels) else None
            for name, strata in {"accuracy": np.zeros_like(labels), "balanced_accuracy": labels}.items()
        },
        "turned_away": float(np.mean(predicted < 0)) if len(labels) else None,
        "unknown_labels": dict(unknown_labels),
        "already_learnt": 0,
        "scored_learnt_images": False,
    }


def accuracy_on(scores: Mapping[str, Any], classes: Iterable[str]) -> float | None:
    """Accuracy on the pooled images of some of the classes."""
    rows = [row for name in classes if (row := scores["classes"][name])["support"]]
    images = sum(row["support"] for row in rows)
    return sum(round(row["recall"] * row["support"]) for row in rows) / images if images else None


def main_split(record: Mapping[str, Any]) -> str | None:
    """The split that a run is judged by."""
    return next((split for split in ("test", "validation") if split in record), None)


def forecast(validation: Mapping[str, Any]) -> str:
    """What validation expects of new images, as a sentence."""
    if (ranking := validation.get("mean_average_precision", False)) is not False:
        return (
            f"Validation forecasts a mean average precision of {ranking:.1%}." if ranking else "Nothing was validated."
        )
    expected = f"{validation['balanced_accuracy']:.1%}"
    if len(both := validation.get("forecasts", {})) > 1:
        alike, new = (both[kind]["balanced_accuracy"] for kind in ("like_these", "new_scenes"))
        expected = f"{alike:.1%} for more photos like these and {new:.1%} for new scenes"
    if both:
        low, high = validation["intervals"]["balanced_accuracy"]
        expected += f". A test set a quarter the size of the training set should score {low:.1%} to {high:.1%}"
    return f"Validation forecasts a balanced accuracy of {expected}."
