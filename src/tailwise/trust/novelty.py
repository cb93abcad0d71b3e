"""Telling that an image is far from all that a model has learnt."""

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from tailwise.data.examples import Examples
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
_LEAST_SHRINKAGE = 1e-3
_FEWEST_FOR_SPREAD = 20  # images in all


def in_spread(labels: np.ndarray, pictures: np.ndarray) -> np.ndarray:
    """A mask of the images that count in the covariance. `pictures` counts each class's, copies aside."""
    counted = pictures[labels] >= _FEWEST_PICTURES
    return counted & (counted.sum() >= _FEWEST_FOR_SPREAD)


def _whitening(residuals: Tensor) -> Tensor:
    """From one covariance for all classes, shrunk as Ledoit and Wolf do, since they may have fewer images than axes.

    Its scale is left out. That of a few images can be anything down to 0, and distances from different fits must agree.
    """
    (count, width), squares = residuals.shape, residuals.square().sum(1).double()
    identity, scale = torch.eye(width), float(squares.sum()) / max(1, count * width)
    if count < 2 or scale < 1e-24:
        return identity
    covariance = residuals.T @ residuals / (count * scale)
    size = float(covariance.double().square().sum())
    noise = (float((squares / scale).square().mean()) - size) / count
    shrinkage = np.clip(noise / max(size - width, 1e-12), _LEAST_SHRINKAGE, 1)
    factor = torch.linalg.cholesky(covariance.lerp(identity, shrinkage), upper=True)
    return torch.linalg.solve_triangular(factor, identity, upper=True)


def fit(data: Examples, counted: np.ndarray, sums: np.ndarray | None = None) -> Novelty:
    """`counted` is a mask of those that count in the covariance. `sums` are each class's, if they are known."""
    counts = data.counts
    means = (data.sums() if sums is None else sums) / counts.clip(1)[:, None]
    rows = np.flatnonzero(counted)[:: 1 + counted.sum() // _MOST]
    whitening = _whitening(torch.from_numpy(data.values(rows) - means.astype(np.float32)[data.labels[rows]]))
    means, lone = means[counts > 0], means[counts == 1]
    if len(lone) > 1:  # new images lie nearer what such classes share than to one
        means = np.vstack([means, lone.mean(0), (lone + lone.mean(0)) / 2])
    centre = means.mean(0)
    return Novelty(torch.from_numpy(centre), whitening, torch.from_numpy(means - centre).float() @ whitening)


def out_of_fold(data: Examples, counted: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Each image's distance from the images of the other folds, or NaN if there are none."""
    distances = np.full(len(data), np.nan, dtype=np.float32)
    parts = {fold: np.flatnonzero(folds == fold) for fold in np.unique(folds)}
    sums = {fold: data.select(rows).sums() for fold, rows in parts.items()}
    for fold, rows in parts.items() if len(parts) > 1 else ():
        others, held = folds != fold, data.select(rows)
        novelty = fit(data.select(others), counted[others], np.sum([sums[one] for one in parts if one != fold], 0))
        for part in held.slices():
            distances[rows[part]] = novelty(torch.from_numpy(held.values(part)))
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
