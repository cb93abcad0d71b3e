"""`tailwise.fit_head`: a head for embeddings that the user has already, by the road that `train` takes."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from tailwise.catalogue import columns, entering
from tailwise.catalogue.answers import Answers
from tailwise.catalogue.catalogue import Catalogue
from tailwise.catalogue.samples import Samples, table_of
from tailwise.common import arrays, ranks
from tailwise.common.errors import TailwiseError
from tailwise.data.examples import Embeddings, Examples
from tailwise.data.listing import Indexed, Listing
from tailwise.data.readers.arrays import labels_of
from tailwise.engine.hardware import Hardware
from tailwise.methods.learner import Watch
from tailwise.metrics.scores import Scores
from tailwise.networks.predictor import Calibration, Decision, Predictor
from tailwise.research.lesson import Lesson
from tailwise.serving.answering import word_for_unknown
from tailwise.settings import Cutting, Encoding, Reading, Remembering
from tailwise.trust import answering, doubts, scores, validation
from tailwise.trust.doubts import Doubt
from tailwise.workflows.steps import calibrating, reading, resolving

_OF_IMAGES = {name for group in (Encoding, Reading, Remembering, Cutting) for name in group.model_fields}
_OF_IMAGES = (_OF_IMAGES | {"names", "refit", "precision", "tensorboard"}) - {"keep_copies"}


class Head:
    """A calibrated classifier of embeddings, with a rule for unknown ones. Get one from `tailwise.fit_head`.

    `validation` has its cross-validated scores, if any. `doubts` are as from `Model.review`, with a row's number as
    each `path`.
    """

    def __init__(
        self,
        predictor: Predictor,
        calibration: Calibration,
        samples: Samples,
        validation: Scores | None,
        doubts: list[Doubt],
    ) -> None:
        self._predictor, self._calibration, self._counts = predictor, calibration, samples.counts
        self.classes, self.validation, self.doubts = list(samples.classes), validation, doubts

    def _answers(self, embeddings: ArrayLike) -> Answers:
        values, width = _checked(embeddings), self._predictor.network.encoder.width
        if values.shape[1] != width:
            raise TailwiseError(f"These embeddings have {values.shape[1]} numbers, and the head takes {width}.")
        rows, nothing = np.arange(len(values)), Catalogue.empty(tuple(self.classes)).samples
        data = Examples.of(values, 0 * rows, self.classes)
        return Answers(nothing, rows, *answering.heard(self._predictor, data, Hardware(torch.device("cpu"))), rows)

    def predict(self, embeddings: ArrayLike, *, prior: str | None = None, always_answer: bool = False) -> list[str]:
        """A label for each row: "unknown" for one that is far from all that was learnt, unless `always_answer`."""
        judged = answering.judged(
            self._answers(embeddings), Decision(self._calibration, self.classes, self._counts, prior)
        )
        words = [*self.classes, word_for_unknown(self.classes)]
        return [words[label] for label in (judged.chosen if always_answer else judged.given)]

    def predict_proba(self, embeddings: ArrayLike, *, prior: str | None = None) -> np.ndarray:
        """Calibrated probabilities, with a column for each of `classes`."""
        verdicts = answering.verdicts(
            self._answers(embeddings), Decision(self._calibration, self.classes, self._counts, prior)
        )
        return np.concatenate([verdict.probabilities.numpy() for verdict in verdicts])


def fit_head(
    embeddings: ArrayLike, labels: Iterable[Any], *, groups: Iterable[Any] | None = None, **settings: Any
) -> Head:
    """Fit, cross-validate and calibrate a linear probe on embeddings from any source, as the recipe "frozen" would.

    - `embeddings`: a row for each image. A memory-mapped array of float32 is never read into memory whole.
    - `labels`, `groups`: one for each row. The rows of a group stay in one fold.
    - `settings`: those of a head in docs/settings.md, such as `method` and `weight_decay`.

    >>> embeddings = model.embed(["photos/hat", "photos/shoes"])
    >>> head = tailwise.fit_head(embeddings, ["hat"] * 12 + ["shoes"] * 16)
    >>> head.predict(embeddings[:1]), head.validation["balanced_accuracy"]
    (['hat'], 1.0)
    """
    if of_images := sorted(settings.keys() & _OF_IMAGES):
        raise TailwiseError(f"The setting {of_images[0]} is for images and models, and would do nothing here.")
    plan = resolving.for_training("frozen", {"device": "cpu"} | settings)
    given = _samples(_checked(embeddings), labels, groups)
    samples, is_new, *_ = entering.enter(given, None, 1, keep_copies=plan.settings.keep_copies)
    reading.checked_classes(samples.classes, plan.settings)
    with ranks.apart():
        road = plan.road(Lesson(samples, is_new))
        fit, assessment = road.fit(Watch()), road.assess(has_validation=False)
    calibration = calibrating.calibrated(fit.learnt_counts, samples.counts, assessment, {})
    decision, forecast = Decision(calibration, samples.classes, samples.counts), validation.forecast(assessment.answers)
    about = forecast and scores.with_forecasts(forecast.reported, forecast.kinds, decision, samples.counts)
    found = doubts.review(Catalogue(samples, answers=assessment.answers), calibration)
    return Head(Predictor(None, fit.network, assessment.novelty), calibration, samples, about, found)


def _checked(embeddings: Any) -> np.ndarray:
    try:
        values = np.asarray(
            embeddings.float().numpy(force=True) if isinstance(embeddings, torch.Tensor) else embeddings
        )
    except ValueError:  # rows of several lengths
        values = np.zeros(0)
    if values.ndim != 2 or values.dtype.kind not in "fiub" or not values.size:
        raise TailwiseError("Embeddings must be a table of numbers, with a row for each image.")
    result = values if values.dtype == np.float32 else arrays.empty(values.shape, np.float32)
    for part in arrays.slices(*values.shape):
        if result is not values:
            result[part] = values[part]
        if not (is_finite := np.isfinite(result[part]).all(1)).all():
            raise TailwiseError(f"Row {part.start + is_finite.argmin():,} of the embeddings has a NaN or an infinity.")
    return result


def _samples(values: np.ndarray, labels: Iterable[Any], groups: Iterable[Any] | None) -> Samples:
    """Each row is known by the hash of its numbers, so their order cannot matter."""
    named = {"labels": labels_of(labels)} | ({} if groups is None else {"groups": labels_of(groups)})
    for name, column in named.items():
        if len(column) != len(values):
            raise TailwiseError(f"There are {len(values):,} embeddings but {len(column):,} {name}.")
    listing = Listing.of(Indexed(values.__getitem__), named["labels"])
    hashes = np.array([hashlib.sha256(row.tobytes()).hexdigest()[:16] for row in values], "S16")
    table = table_of(
        len(values),
        **dict.fromkeys(("content", "whole", "pixels"), hashes),
        name=columns.objects(map(str, range(len(values)))),
        label_set=columns.sets_of(listing.classes)[listing.labels],
        groups=columns.groups_of(map(str, named.get("groups", [""] * len(values)))),
        slot=listing.rows,
    )
    return Samples(listing.classes, table, Embeddings.of(values, listing.labels, listing.classes))
