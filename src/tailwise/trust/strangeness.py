"""Telling a new class that resembles the old ones. No one score does it on all data, so withheld classes choose."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import fclusterdata
from sklearn.metrics import roc_auc_score
from torch import Tensor

from tailwise.common import progress, ranks
from tailwise.data.examples import Examples
from tailwise.heads import fitting
from tailwise.methods.learner import Learner
from tailwise.trust import novelty, withholding
from tailwise.trust.validation import Folds

Score = Callable[[Tensor], Tensor]  # of embeddings; the higher, the stranger
_FEWEST_IMAGES, _FEWEST_CLASSES, _KEPT = 5, 4, 0.95
_FEWEST_ALIKE, _MOST_GROUPED = 3, 2000
_AS_ALIKE = 0.75  # of the mean cosine within a typical class


class Chosen(NamedTuple):
    score: Score  # 0 for a usual image, and 1 where 95% of the known classes' images end
    name: str
    auroc: float


def _scores(learner: Learner, data: Examples) -> dict[str, Score]:
    data, everything = data.without_empty_classes(), np.ones(len(data), dtype=bool)
    nearest = novelty.fit(data, everything)
    overall = novelty.fit(replace(data, classes=("",), labels=0 * data.labels), everything)
    with progress.hushed(), ranks.apart():
        head = fitting.fit(learner, data).network.cpu().requires_grad_(False)
    return {
        "the distance to the nearest class": nearest,
        "that distance, less the distance to all images": lambda x: nearest(x).square() - overall(x).square(),
        "the weakness of the best class's logit": lambda x: -F.linear(head.encoder(x), head.head.weight).amax(1),
    }


def chosen(learner: Learner, folds: Folds) -> Chosen | None:
    """`learner` fits a balanced linear head. None if there are too few classes to withhold any."""
    rows = withholding.sample(folds.data, folds.data.counts > 0)
    folds = replace(folds, samples=folds.samples.select(folds.rows[rows]))
    data, may_cut = folds.data, folds.data.counts >= _FEWEST_IMAGES
    if may_cut.sum() < _FEWEST_CLASSES:
        return None
    areas, usual = dict[str, list[float]](), dict[str, list[np.ndarray]]()
    for cut in withholding.cuts(data.labels, folds.numbers, may_cut, [0], may_cut.sum() // _FEWEST_CLASSES):
        is_new = np.isin(data.labels, cut.classes)
        if not (cut.is_asked & ~is_new).any():
            continue
        asked, is_new = data.select(cut.is_asked | is_new), is_new[cut.is_asked | is_new]
        worth = np.where(is_new, 1 / asked.counts[asked.labels], 1)  # a rare new class matters as much as any
        for name, score in _scores(learner, data.select(cut.is_taught)).items():
            values = score(torch.from_numpy(asked.values())).numpy()
            areas.setdefault(name, []).append(roc_auc_score(is_new, values, sample_weight=worth))
            usual.setdefault(name, []).append(values[~is_new])
    if not areas:
        return None
    best = max(areas, key=lambda name: np.mean(areas[name]))
    score, (middle, edge) = _scores(learner, data)[best], np.quantile(np.concatenate(usual[best]), [0.5, _KEPT])
    return Chosen(lambda x: (score(x) - middle) / max(edge - middle, 1e-9), best, float(np.mean(areas[best])))


def groups(embeddings: np.ndarray, known: Examples) -> np.ndarray:
    """Numbers from 1, the largest group first, for the images that are nearly as alike as a class's; or else 0."""
    numbers, known = np.zeros(len(embeddings), np.int64), known.select(withholding.sample(known, known.counts > 1))
    if len(embeddings) < _FEWEST_ALIKE or not len(known):
        return numbers
    centre, sizes = known.values().mean(0), known.counts
    unit = F.normalize(torch.from_numpy(known.values() - centre)).numpy()
    squares = np.square(Examples.of(unit, known.labels, known.classes).sums()).sum(1)
    alike = _AS_ALIKE * np.median(((squares - sizes) / (sizes * (sizes - 1)).clip(1))[sizes > 1])
    found = fclusterdata(embeddings[:_MOST_GROUPED] - centre, 1 - alike, "distance", "cosine", method="average")
    counts = np.bincount(found)
    places = np.argsort(np.argsort(-counts, kind="stable")) + 1
    numbers[:_MOST_GROUPED] = np.where(counts >= _FEWEST_ALIKE, places, 0)[found]
    return numbers
