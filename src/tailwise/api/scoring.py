"""Scoring a network on held-out images, and the parts of a run's record that follow from scores."""

import base64
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from tailwise.api.inputs import Scored
from tailwise.data.decode import blocks
from tailwise.engine import inference
from tailwise.engine.feed import Feed
from tailwise.engine.hardware import Hardware
from tailwise.metrics.analyses import alignment
from tailwise.metrics.calibration import fit_temperature
from tailwise.metrics.scores import Scores, accuracy_on, main_split, score
from tailwise.networks.classifier import Classifier
from tailwise.networks.predictor import Calibration
from tailwise.settings import Framing

_MISTAKES, _THUMBNAIL = 24, 112


class Scorer:
    """Scores every split that has images of `classes`. It holds them on the device between calls."""

    def __init__(
        self, splits: Mapping[str, Scored], classes: Sequence[str], counts: np.ndarray, hardware: Hardware
    ) -> None:
        self._splits, self._classes, self._counts, self._hardware = splits, classes, counts, hardware
        sets = {name: split.images.with_classes(classes) for name, split in splits.items()}
        self._feeds = {name: Feed(images, hardware.device) for name, images in sets.items() if len(images)}

    def __call__(self, network: Classifier, shift: Tensor | None = None) -> dict[str, Scores]:
        """`shift` is added to the logits."""
        scores = {}
        for name, feed in self._feeds.items():
            batches = self._logits(network, feed)
            predicted = torch.cat([(z if shift is None else z + shift.to(z.device)).argmax(1) for z in batches])
            scores[name] = score(feed.data.labels, predicted.cpu().numpy(), self._classes, self._counts.tolist())
            scores[name]["unknown_labels"] = self._splits[name].unknown_labels
        return scores

    def _logits(self, network: Classifier, images: Iterable[Tensor]) -> Iterator[Tensor]:
        self._hardware.place(network)
        return inference.scores(network, images, self._hardware)

    def temperature(self, network: Classifier, calibration: Calibration) -> float | None:
        """Fitted to the validation images, unless they are too few or leave out most of the classes."""
        feed = self._feeds.get("validation")
        if feed is None or len(feed.data) < 10 or 2 * np.count_nonzero(feed.data.counts) <= len(self._classes):
            return None
        rows = np.arange(len(feed.data))[:: 1 + len(feed.data) * len(self._classes) // 2**24]
        logits = torch.cat(list(self._logits(network, map(feed.take, feed.chunks(rows))))).cpu()
        shift = calibration.shift(feed.data.counts, "training")  # to the validation images' own prior
        return fit_temperature(logits, torch.from_numpy(feed.data.labels[rows]), shift)

    def alignment(self, network: Classifier) -> dict[str, float | None]:
        """Each class's feature alignment on the main split."""
        if (split := main_split(self._feeds)) is None:
            return {}
        feed = self._feeds[split]
        batches = inference.in_batches(network.eval().encoder, feed, self._hardware)
        return dict(zip(self._classes, alignment(batches, feed.data.labels, len(self._classes)), strict=True))

    def mistakes(self, network: Classifier, temperature: float) -> list[dict[str, Any]]:
        """The most confident ones on the main split, each with a JPEG thumbnail in base64."""
        if (split := main_split(self._feeds)) is None:
            return []
        data, framing = self._feeds[split].data, network.architecture.part(Framing)
        best = [(batch / temperature).softmax(1).max(1) for batch in self._logits(network, self._feeds[split])]
        confidence, predicted = (torch.cat(part).cpu().numpy() for part in zip(*best, strict=True))
        wrong = np.flatnonzero(predicted != data.labels)
        worst = np.sort(wrong[np.argsort(-confidence[wrong], kind="stable")[:_MISTAKES]])
        listing = data.select(worst).listing()
        small = framing.model_copy(update={"image_size": min(_THUMBNAIL, framing.image_size)})
        images = (
            pair
            for block in blocks(listing.source.fetch(listing.rows), small)
            for pair in zip(block.names, block.pixels, strict=True)
        )
        records = []
        for row, (name, pixels) in zip(worst, images, strict=True):
            Image.fromarray(pixels).save(file := io.BytesIO(), "jpeg", quality=85)
            records.append(
                {
                    "image": "/".join(PurePath(name).parts[-2:]),
                    "label": self._classes[data.labels[row]],
                    "predicted": self._classes[predicted[row]],
                    "confidence": float(confidence[row]),
                    "thumbnail": base64.b64encode(file.getvalue()).decode(),
                }
            )
        return sorted(records, key=lambda record: -record["confidence"])


def best_test_epoch(history: Sequence[Mapping[str, Any]]) -> dict[str, Any] | None:
    """What the papers report: the epoch with the best test accuracy, the later one on ties."""
    records = [record for record in reversed(history) if "test" in record and record["stage"] == history[-1]["stage"]]
    if not records:
        return None
    best = max(records, key=lambda record: record["test"]["accuracy"])
    note = "Chosen on the test set, so optimistic. The saved model is the last epoch's, with any later correction."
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
