"""Which training labels deserve a second look."""

from typing import NamedTuple

import numpy as np

from tailwise.data import copies
from tailwise.data.catalogue import IN_CONFLICT, Catalogue
from tailwise.evaluation.answers import Answers
from tailwise.networks.predictor import Calibration

DOUBTFUL, CONFLICT, OUTLIER = "doubtful label", "conflict", "outlier"


class Doubt(NamedTuple):
    """One row of a review. `score` orders the rows of one `reason`: the higher, the more doubtful."""

    path: str
    label: str
    suggestion: str
    reason: str
    score: float


def doubtful(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best other class for each image, and by how much its logit leads the label's."""
    rows, others = np.arange(len(labels)), logits.copy()
    others[rows, labels] = -np.inf
    best = others.argmax(1)
    return best, logits[rows, best] - logits[rows, labels]


def review(catalogue: Catalogue, answers: Answers | None, calibration: Calibration) -> list[Doubt]:
    """Doubtful labels, then conflicts, then outliers. `answers` are from heads that did not learn those images."""
    conflicts = _conflicts(catalogue)
    if answers is None:
        return conflicts
    entries, classes = answers.of.images.entries, catalogue.classes
    # Under a uniform prior, being rare is no reason for doubt.
    logits = answers.logits / calibration.temperature + calibration.shift(catalogue.counts, "uniform")
    best, lead = doubtful(logits.numpy(), answers.labels)
    is_free = (entries["name"] != "") & ~np.isin(entries["name"], [doubt.path for doubt in conflicts])
    labels = [
        Doubt(entries["name"][row], entries["label"][row], classes[best[row]], DOUBTFUL, round(float(lead[row]), 3))
        for row in np.argsort(-lead, kind="stable")
        if lead[row] > 0 and is_free[row]
    ]
    reach = answers.distances.numpy() / _fence(answers.distances.numpy())
    outliers = [
        Doubt(entries["name"][row], entries["label"][row], "", OUTLIER, round(float(reach[row]), 3))
        for row in np.argsort(-reach, kind="stable")
        if reach[row] > 1 and is_free[row]
    ]
    far = {doubt.path for doubt in outliers}  # no class suits those, so none is suggested
    return [doubt for doubt in labels if doubt.path not in far] + conflicts + outliers


def _fence(distances: np.ndarray) -> float:
    """From the quartiles, so that many outliers do not hide each other."""
    low, high = np.quantile(distances, [0.25, 0.75])
    return float(high + 3 * (high - low)) or np.inf


def _conflicts(catalogue: Catalogue) -> list[Doubt]:
    """Each copy of one picture that came under several labels, with the others' labels as the suggestion."""
    entries, pictures = catalogue.entries, dict[int, list[int]]()
    for row, number in enumerate(copies.alike(entries).tolist()):
        pictures.setdefault(number, []).append(row)
    doubts = []
    for rows in pictures.values():
        labels = dict.fromkeys(entries["label"][rows])
        if len(labels) > 1 or entries["status"][rows[0]] == IN_CONFLICT:
            for name, label in zip(entries["name"][rows], entries["label"][rows], strict=True):
                doubts.append(Doubt(name, label, next((other for other in labels if other != label), ""), CONFLICT, 1))
    return doubts
