"""`compare`, where an image may have several labels. Each label is judged by its F1, which is what a user gets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tailwise.catalogue import copies
from tailwise.catalogue.decisions import Meaning
from tailwise.catalogue.samples import Samples
from tailwise.common.errors import TailwiseError
from tailwise.data.tags import YES, joined
from tailwise.metrics import tags
from tailwise.metrics.tags import Given


def compare(
    images: Samples, classes: list[str], answers: Sequence[Given], theirs: Sequence[Sequence[Meaning]]
) -> dict[str, Any]:
    """`answers` and `theirs`, the names of their columns, are the old one's and then the new one's."""
    states = replace(images, classes=tuple(classes)).states
    old, new = (_in_columns(given, own, classes) for given, own in zip(answers, theirs, strict=True))
    is_old = np.array([Meaning(name) in theirs[0] for name in classes]) & (states == YES).any(0)
    if not is_old.any():
        raise TailwiseError("No image is left that has one of the old one's labels. Pass others, or --keep-copies.")
    weights = tags.draws(copies.related(images), len(classes))
    before, after = (tags.measures(states, given, weights) for given in (old, new))

    def difference(first: np.ndarray, second: np.ndarray, count: int, comparisons: int = 1) -> dict[str, Any]:
        return {
            "images": count,
            "old": float(first[0]),
            "new": float(second[0]),
            "change": float(second[0] - first[0]),
            "interval": tags.ends(second - first) or [-1, 1],
            "is_worse": (tags.ends(second - first, comparisons) or [0, 0])[1] < -1e-6,
        }

    overall = {
        name: difference(tags.means(before[key][:, is_old]), tags.means(after[key][:, is_old]), len(images))
        for name, key in zip(tags.HEADLINES, ("average_precision", "f1"), strict=True)
    }
    by_label = {
        classes[c]: difference(
            before["f1"][:, c], after["f1"][:, c], int(np.sum(states[:, c] == YES)), int(is_old.sum())
        )
        for c in np.flatnonzero(is_old)
    }
    was_right, is_right = (
        tags.are_right(states[:, is_old], one._replace(chosen=one.chosen[:, is_old])) for one in (old, new)
    )

    def listed(mask: np.ndarray) -> list[dict[str, str]]:
        columns = {"label": states == YES, "old": old.chosen, "new": new.chosen}
        return [
            {"path": images["name"][row]} | {key: joined(classes, own[row]) for key, own in columns.items()}
            for row in np.flatnonzero(mask)
        ]

    return {
        "is_worse": any(one["is_worse"] for one in (*overall.values(), *by_label.values())),
        **overall,
        "classes": by_label,
        "new_classes": {
            classes[c]: float(after["recall"][0, c]) for c in np.flatnonzero(~is_old & (states == YES).any(0))
        },
        "broken": listed(was_right & ~is_right),
        "fixed": listed(is_right & ~was_right),
    }


def _in_columns(given: Given, own: Sequence[Meaning], classes: list[str]) -> Given:
    """A label that it lacks it never gives."""
    probabilities, chosen = (np.zeros((len(given.is_far), len(classes)), kind) for kind in (np.float32, bool))
    for column, (name, is_dropped) in enumerate(own):
        if not is_dropped:
            place = classes.index(name)
            probabilities[:, place] = np.maximum(probabilities[:, place], given.probabilities[:, column])
            chosen[:, place] |= given.chosen[:, column]
    return Given(probabilities, chosen, given.is_far)
