"""Scoring a network on held-out images, and the parts of a run's record that follow from scores."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tailwise.api.inputs import Scored
from tailwise.engine.feed import Feed
from tailwise.engine.hardware import Hardware
from tailwise.engine.inference import predicted_labels
from tailwise.metrics.scores import Scores, accuracy_on, score
from tailwise.networks.classifier import Classifier


class Scorer:
    """Scores every split that has images of `classes`. It holds them on the device between calls."""

    def __init__(
        self, splits: Mapping[str, Scored], classes: Sequence[str], counts: np.ndarray, hardware: Hardware
    ) -> None:
        self._splits, self._classes, self._counts, self._hardware = splits, classes, counts.tolist(), hardware
        sets = {name: split.images.with_classes(classes) for name, split in splits.items()}
        self._feeds = {name: Feed(images, hardware.device) for name, images in sets.items() if len(images)}

    def __call__(self, network: Classifier) -> dict[str, Scores]:
        self._hardware.place(network)
        return {
            name: score(feed.data.labels, predicted_labels(network, feed, self._hardware), self._classes, self._counts)
            | {"unknown_labels": self._splits[name].unknown_labels}
            for name, feed in self._feeds.items()
        }


def main_split(scores: Mapping[str, Any]) -> str | None:
    return next((split for split in ("test", "validation") if split in scores), None)


def best_test_epoch(history: Sequence[Mapping[str, Any]]) -> dict[str, Any] | None:
    """What the papers report: the epoch with the best test accuracy, the later one on ties."""
    records = [record for record in reversed(history) if "test" in record]
    if not records:
        return None
    best = max(records, key=lambda record: record["test"]["accuracy"])
    note = "Chosen on the test set, so optimistic. The saved model is the last epoch's."
    return {"note": note, "epoch": best["epoch"], **best["test"]}


def extension(
    before: Mapping[str, Scores], after: Mapping[str, Scores], old: Sequence[str], new: Sequence[str]
) -> dict[str, Any]:
    """Accuracy on the old and on the new classes, before and after a phase."""
    split = main_split(after)
    record: dict[str, Any] = {"new_classes": list(new), "scored_on": split}
    if split is not None:
        for moment, scores in (("before", before[split]), ("after", after[split])):
            record[moment] = {"old": accuracy_on(scores, old), "new": accuracy_on(scores, new)}
    return record
