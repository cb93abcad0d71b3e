"""Telling that an image is far from all that a model has learnt."""

import numpy as np
import torch
from scipy import stats
from sklearn.covariance import ledoit_wolf

from tailwise.networks.predictor import Novelty

KEPT = 0.998  # the share of new images of the known classes that should be answered
# The same of one class, and where too few images are held out to show so long a tail; and the least for very few.
_KEPT_OF_FEW, _LEAST_KEPT = 0.995, 0.98
_FEWEST, _MOST = 10, 20_000
_LEAST_ROOM = np.log(1.5)  # a few images may be alike by chance, and half as far again is not yet another kind of thing
_OF_STRANGER, _BEYOND_SEEN = 0.93, 0.08  # docs/results-photos.md says how these values were chosen
_TOWARDS_STRANGER = 1 / 3  # defects vary more than a few of them show, and lie far nearer than a stranger does
_WEIGHT = 4  # the spread of all the classes counts as so many images of each
_FEWEST_PICTURES = 3  # for a class to count in the covariance. The mean and the spread of two would give both away
_FEWEST_FOR_SPREAD = 20  # images in all


def in_spread(labels: np.ndarray, pictures: np.ndarray) -> np.ndarray:
    """A mask of the images that count in the covariance. `pictures` counts each class's, copies aside."""
    counted = pictures[labels] >= _FEWEST_PICTURES
    return counted & (counted.sum() >= _FEWEST_FOR_SPREAD)


def _means(vectors: np.ndarray, labels: np.ndarray) -> np.ndarray:
    sums = torch.zeros(labels.max() + 1, vectors.shape[1], dtype=torch.float64)
    for start in range(0, len(labels), _MOST):
        part = slice(start, start + _MOST)
        sums.index_add_(0, torch.from_numpy(labels[part]), torch.from_numpy(vectors[part]).double())
    return sums.numpy() / np.bincount(labels)[:, None]


def fit(vectors: np.ndarray, labels: np.ndarray, counted: np.ndarray) -> Novelty:
    """One covariance for all classes, shrunk as Ledoit and Wolf do, since a class may have fewer images than axes.

    Its scale is left out. That of a few images can be anything down to 0, and distances from different fits must agree.
    """
    labels = np.unique(labels, return_inverse=True)[1]
    means, rows = _means(vectors, labels), np.flatnonzero(counted)[:: 1 + counted.sum() // _MOST]
    whitening = np.eye(vectors.shape[1])
    if len(rows) > 1:
        spreads, axes = np.linalg.eigh(ledoit_wolf(vectors[rows] - means[labels[rows]], assume_centered=True)[0])
        spreads = spreads.clip(1e-3 * spreads.mean() + 1e-12)
        whitening = axes / np.sqrt(spreads / spreads.mean())
    if len(lone := means[np.bincount(labels) == 1]) > 1:  # new images lie nearer what such classes share than to one
        means = np.vstack([means, lone.mean(0), (lone + lone.mean(0)) / 2])
    centre = means.mean(0)
    return Novelty(*map(torch.from_numpy, (centre, whitening, (means - centre) @ whitening)))


def out_of_fold(vectors: np.ndarray, labels: np.ndarray, counted: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Each image's distance from the images of the other folds, or NaN if there are none."""
    distances = np.full(len(labels), np.nan, dtype=np.float32)
    for fold in np.unique(folds):
        if not (held := folds == fold).all():
            novelty = fit(vectors[~held], labels[~held], counted[~held])
            distances[held] = torch.cat([novelty(part) for part in torch.from_numpy(vectors[held]).split(4096)])
    return distances


def unrelated(novelty: Novelty, vectors: np.ndarray) -> float:
    """How far an embedding lies that has nothing in common with these `vectors` but the sizes of its numbers."""
    shuffled = np.random.default_rng(0).permuted(vectors, axis=1)
    return float(novelty(torch.from_numpy(shuffled)).median())


def limits(
    distances: np.ndarray, labels: np.ndarray, stranger: float = np.inf
) -> tuple[float | None, dict[int, float]]:
    """The distance that new images like these seldom pass, or None if they are too few; and any class's wider one.

    One limit for all would give up a rare class that lies further out than the rest, as defects do. A class's few
    images say little, so its log-normal starts from that of all the classes, each with the same weight. And the further
    out it lies, the more its images may differ.

    No limit reaches the distance of a `stranger`, unless the images themselves have come that far.
    """
    logs, labels = np.log(distances[distances > 0].astype(float)), labels[distances > 0]
    if len(logs) < _FEWEST:
        return None, {}
    kept = float(np.clip(1 - 2 / len(logs), _LEAST_KEPT, _KEPT_OF_FEW))
    present, sizes = np.unique(labels, return_counts=True)
    parts = np.split(logs[np.argsort(labels, kind="stable")], sizes.cumsum()[:-1])
    middle, ceiling, wider = np.mean([part.mean() for part in parts]), np.log(_OF_STRANGER * stranger), {}
    common = min(_bound(logs, kept), max(ceiling, np.quantile(logs, 0.9)))
    usual = np.mean([np.square(part - middle).mean() for part in parts])
    for label, part in zip(present.tolist(), parts, strict=True):
        count, excess = len(part), max(0, part.mean() - middle)
        variance = (count * part.var() + _WEIGHT * (usual + excess**2)) / (count - 1 + _WEIGHT)
        centre, least = (part.sum() + middle) / (count + 1), _LEAST_ROOM
        if count < sizes.max() and stranger < np.inf:
            least = max(least, _TOWARDS_STRANGER * (ceiling - centre))
        is_many = count * (1 - kept) >= 1
        bound = max(
            np.quantile(part, kept) if is_many else centre + stats.norm.ppf(kept) * np.sqrt(variance), centre + least
        )
        seen = np.quantile(part, 0.9) + _BEYOND_SEEN / count if count > 1 else ceiling  # a lone one had no mean
        if (bound := min(bound, max(ceiling, seen))) > common:
            wider[label] = float(np.exp(bound))
    return float(np.exp(common)), wider


def _bound(logs: np.ndarray, kept: float) -> float:
    """A few hundred images do not reach far into the tail, so it is extrapolated, as a log-normal, and less far."""
    if len(logs) * (1 - KEPT) >= 2:
        return float(np.quantile(logs, KEPT))
    reach = stats.t.ppf(kept, len(logs) - 1) * np.sqrt(1 + 1 / len(logs))
    return float(max(np.quantile(logs, kept), logs.mean() + reach * logs.std(ddof=1)))
