"""`tailwise compare`: whether a new model or export is worse than an old one, on the same images."""

from collections.abc import Callable, Sequence
from typing import Any, TypedDict, cast

import numpy as np

from tailwise.catalogue import copies
from tailwise.catalogue.decisions import Decisions, Meaning
from tailwise.common import arrays
from tailwise.common.errors import TailwiseError, some
from tailwise.common.progress import log
from tailwise.data.readers import for_scoring, matched, respelt
from tailwise.metrics import paired
from tailwise.metrics.tags import Given
from tailwise.serving.answering import Answering, word_for_unknown
from tailwise.settings import Reading
from tailwise.workflows.tagging import comparing

_LARGE_LOSS = 1 / 3  # of a class's images


class Difference(TypedDict):
    images: int
    old: float
    new: float
    change: float
    interval: list[float]
    is_worse: bool


class Changed(TypedDict):
    path: str
    label: str
    old: str
    new: str


class Comparison(TypedDict):
    """What `compare` returns. It is a plain dictionary."""

    is_worse: bool
    balanced_accuracy: Difference
    accuracy: Difference
    classes: dict[str, Difference]
    new_classes: dict[str, float]  # the recall of those that only the new one has
    broken: list[Changed]
    fixed: list[Changed]
    already_learnt: int


def compare(old: Answering, new: Answering, data: Any, options: Reading, *, keep_copies: bool) -> Comparison:
    if old.has_several_labels != new.has_several_labels:
        raise TailwiseError("One gives an image one label and the other several. Score each with `tailwise evaluate`.")
    options = options.model_copy(update={"several_labels": old.has_several_labels})
    decisions = old._decisions(), new._decisions()
    latest = max(reversed(decisions), key=lambda own: len(own.changes))
    theirs = [list(map(_namer(own, latest), one.classes)) for one, own in zip((old, new), decisions, strict=True)]
    classes = list(dict.fromkeys(name for own in theirs for name, is_dropped in own if not is_dropped))
    known = latest.known_names(classes)
    listing = respelt(for_scoring(data, options, known, needs_groups=True), known, options)
    listing, _ = matched(latest.under_todays_names(listing), classes, options)

    found = old._labels(listing, options), new._labels(listing, options)
    _, *rows = np.intersect1d(found[0].images["position"], found[1].images["position"], return_indices=True)
    is_learnt = (found[0].is_learnt[rows[0]] | found[1].is_learnt[rows[1]]) & (not keep_copies)
    if is_learnt.any():
        log.warning(f"Leaving out {is_learnt.sum():,} images that one of the two has learnt.")
    images, words = found[0].images.select(rows[0][~is_learnt]), []
    if old.has_several_labels:
        answers = [Given(*(part[own[~is_learnt]] for part in one.given)) for one, own in zip(found, rows, strict=True)]
        return cast(
            Comparison, comparing.compare(images, classes, answers, theirs) | {"already_learnt": int(is_learnt.sum())}
        )
    for one, own, chosen in zip(found, theirs, rows, strict=True):
        spelt = [f"{name} (dropped)" if is_dropped else name for name, is_dropped in own]
        words.append(np.array([*spelt, word_for_unknown(classes)], dtype=object)[one.given[chosen[~is_learnt]]])
    before, after = (said == images.label_names for said in words)
    is_old = np.array([Meaning(name) in theirs[0] for name in classes])[images.labels]
    if not is_old.any():
        raise TailwiseError(
            "No image is left to compare them on: each is learnt, or of a class that the old one lacks. Pass others, "
            "or --keep-copies."
        )
    if lacking := [name for name in classes if Meaning(name) not in theirs[1]]:
        log.warning(f"The new one lacks the classes {some(lacking)}, so it misses all of their images.")

    def listed(mask: np.ndarray) -> list[Changed]:
        cells = images["name"], images.label_names, *words
        return [
            {"path": path, "label": label, "old": was, "new": now}
            for path, label, was, now in zip(*(column[mask & is_old] for column in cells), strict=True)
        ]

    labels, clusters = images.labels[is_old], copies.related(images)[is_old]
    by_class = _by_class(before[is_old], after[is_old], labels, clusters, classes)
    overall = _overall(before[is_old], after[is_old], labels, clusters)
    return {
        "is_worse": overall["is_worse"] or any(one["is_worse"] for one in by_class.values()),
        "balanced_accuracy": overall,
        "accuracy": _overall(before[is_old], after[is_old], 0 * labels, clusters),
        "classes": by_class,
        "new_classes": {classes[c]: float(after[images.labels == c].mean()) for c in np.unique(images.labels[~is_old])},
        "broken": listed(before & ~after),
        "fixed": listed(after & ~before),
        "already_learnt": int(is_learnt.sum()),
    }


def _namer(own: Decisions, latest: Decisions) -> Callable[[str], Meaning]:
    """From one model's names to those of the `latest`, exactly if that descends from it."""
    count = len(own.changes)
    is_ancestor = count and latest.changes[:count] == own.changes
    return (lambda name: latest.follow(name, count)) if is_ancestor else latest.todays


def _overall(before: np.ndarray, after: np.ndarray, strata: np.ndarray, clusters: np.ndarray) -> Difference:
    strata = np.unique(strata, return_inverse=True)[1]
    old, new = (float(np.mean(np.bincount(strata, right) / np.bincount(strata))) for right in (before, after))
    ends = paired.of_mean(after.astype(int) - before, strata, clusters)
    return {
        "images": len(strata),
        "old": old,
        "new": new,
        "change": new - old,
        "interval": ends,
        "is_worse": ends[1] < 0,
    }


def _by_class(
    before: np.ndarray, after: np.ndarray, labels: np.ndarray, clusters: np.ndarray, classes: Sequence[str]
) -> dict[str, Difference]:
    """Among many classes one will lose by chance, so a loss must be clear in spite of their number, or else large."""
    result, present = dict[str, Difference](), np.unique(labels)
    for label, rows in zip(present, arrays.rows_by_number(labels), strict=True):
        changes = after[rows].astype(int) - before[rows]
        is_large = changes.mean() <= -_LARGE_LOSS and paired.of_share(changes)[1] < 0
        result[classes[label]] = {
            "images": len(rows),
            "old": float(before[rows].mean()),
            "new": float(after[rows].mean()),
            "change": float(changes.mean()),
            "interval": paired.of_share(changes, clusters[rows]),
            "is_worse": bool(is_large or paired.of_share(changes, clusters[rows], len(present))[1] < 0),
        }
    return result
