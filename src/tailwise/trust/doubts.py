"""Which training labels deserve a second look."""

import re
from typing import NamedTuple

import numpy as np

from tailwise.catalogue import copies
from tailwise.catalogue.answers import Answers
from tailwise.catalogue.catalogue import FOLDS, Catalogue
from tailwise.catalogue.samples import IN_CONFLICT, Samples
from tailwise.common import arrays
from tailwise.networks.predictor import Calibration

DOUBTFUL, CONFLICT, OUTLIER = "doubtful label", "conflict", "outlier"


class Doubt(NamedTuple):
    """One row of a review. `score` orders the rows of one `reason`: the higher, the more doubtful.

    Set `confirmed` where the label is right. `id` names the image, and the version of the model that listed it.
    """

    path: str
    label: str
    suggestion: str
    reason: str
    score: float
    confirmed: bool = False
    id: str = ""


def stamp(sample: bytes, changes: int) -> str:
    """A doubt's `id`. It begins with a letter, so that no spreadsheet takes it for a number."""
    return f"s{sample.decode()}-{changes}"


def unstamped(text: str) -> tuple[bytes, int] | None:
    """The sample's id and the number of changes, if `text` is a doubt's `id`."""
    found = re.fullmatch(r"s([0-9a-f]{16})-([0-9]{1,9})", text.strip().lower())
    return (found[1].encode(), int(found[2])) if found else None


def doubtful(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best other class for each image, and by how much its logit leads the label's."""
    rows, others = np.arange(len(labels)), logits.copy()
    others[rows, labels] = -np.inf
    best = others.argmax(1)
    return best, logits[rows, best] - logits[rows, labels]


def review(catalogue: Catalogue, calibration: Calibration, limit: int | None = None) -> list[Doubt]:
    """Doubtful labels, then conflicts, then outliers. A label that a person has confirmed is none of them."""
    samples, changes = catalogue.samples, len(catalogue.decisions.changes)
    is_free = samples["name"].astype(bool) & ~samples["is_confirmed"]
    conflicts = [found for found in _conflicts(samples) if is_free[found[0]]]
    is_free[[row for row, *_ in conflicts]] = False
    labels, outliers = (
        _suspects(catalogue.answers[FOLDS], calibration, is_free) if FOLDS in catalogue.answers else ([], [])
    )
    return [
        Doubt(samples["name"][row], samples.label_names[row], other, reason, score, id=stamp(samples.ids[row], changes))
        for row, other, reason, score in (labels + conflicts + outliers)[:limit]
    ]


_Found = list[tuple[int, str, str, float]]  # a row, a suggestion, a reason and a score


def _suspects(answers: Answers, calibration: Calibration, is_free: np.ndarray) -> tuple[_Found, _Found]:
    # Under a uniform prior, being rare is no reason for doubt.
    shift, rows, classes = calibration.shift(answers.of.counts, "uniform").numpy(), answers.rows, answers.of.classes
    parts = (
        doubtful(answers.logits[part] / calibration.temperature + shift, answers.labels[part])
        for part in arrays.slices(*answers.logits.shape)
    )
    best, lead = map(np.concatenate, zip(*parts, strict=True))
    reach = answers.distances / _fence(answers.distances)

    def highest(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
        places = np.flatnonzero(mask & is_free[rows])
        return places[np.argsort(-values[places], kind="stable")]

    return (  # no class suits an outlier, so none is suggested
        [
            (rows[i], classes[best[i]], DOUBTFUL, round(float(lead[i]), 3))
            for i in highest(lead, (lead > 0) & (reach <= 1))
        ],
        [(rows[i], "", OUTLIER, round(float(reach[i]), 3)) for i in highest(reach, reach > 1)],
    )


def _fence(distances: np.ndarray) -> float:
    """From the quartiles, so that many outliers do not hide each other."""
    low, high = np.quantile(distances, [0.25, 0.75])
    return float(high + 3 * (high - low)) or np.inf


def _conflicts(samples: Samples) -> _Found:
    """Each copy of one picture that came under several labels, with another's label as the suggestion."""
    numbers, names = copies.numbered(samples)["copy"], samples.label_names
    is_waiting, found = samples["role"] == IN_CONFLICT, _Found()
    involved = np.flatnonzero((np.bincount(numbers)[numbers] > 1) | is_waiting)
    for rows in (involved[part] for part in arrays.rows_by_number(numbers[involved])):
        if len(labels := dict.fromkeys(names[rows])) > 1 or is_waiting[rows[0]]:
            found += [(row, next((one for one in labels if one != names[row]), ""), CONFLICT, 1) for row in rows]
    return found
