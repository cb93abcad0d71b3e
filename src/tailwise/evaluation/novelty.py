"""Telling that an image is far from all that a model has learnt."""

import numpy as np
import torch
from scipy import stats
from sklearn.covariance import ledoit_wolf

from tailwise.networks.predictor import Novelty

KEPT = 0.998  # the share of new images of the known classes that should be answered
_FEWEST, _MOST = 10, 20_000


def fit(vectors: np.ndarray, labels: np.ndarray) -> Novelty:
    """One covariance for all classes, shrunk as Ledoit and Wolf do, since a class may have fewer images than axes."""
    labels = np.unique(labels, return_inverse=True)[1]
    sums = torch.zeros(labels.max() + 1, vectors.shape[1], dtype=torch.float64)
    for start in range(0, len(labels), _MOST):
        part = slice(start, start + _MOST)
        sums.index_add_(0, torch.from_numpy(labels[part]), torch.from_numpy(vectors[part]).double())
    means, sample = sums.numpy() / np.bincount(labels)[:, None], slice(None, None, 1 + len(labels) // _MOST)
    covariance, _ = ledoit_wolf(vectors[sample] - means[labels[sample]], assume_centered=True)
    spreads, axes = np.linalg.eigh(covariance)
    whitening = axes / np.sqrt(spreads.clip(1e-3 * spreads.mean() + 1e-12))
    centre = means.mean(0)
    return Novelty(*map(torch.from_numpy, (centre, whitening, (means - centre) @ whitening)))


def out_of_fold(vectors: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Each image's distance from the images of the other folds, or NaN if it is in none."""
    distances = np.full(len(labels), np.nan, dtype=np.float32)
    for fold in np.unique(folds[folds >= 0]):
        held = folds == fold
        if (~held).sum() > 1:
            novelty = fit(vectors[~held], labels[~held])
            distances[held] = torch.cat([novelty(part) for part in torch.from_numpy(vectors[held]).split(4096)])
    return distances


def limit(distances: np.ndarray) -> float | None:
    """The distance that new images like these seldom pass. None if they are too few to tell.

    A few hundred images do not reach that far into the tail, so it is also extrapolated, as a log-normal.
    """
    logs = np.log(distances[distances > 0].astype(float))
    if len(logs) < _FEWEST:
        return None
    forecast = logs.mean() + stats.t.ppf(KEPT, len(logs) - 1) * logs.std(ddof=1) * np.sqrt(1 + 1 / len(logs))
    seen = np.quantile(logs, KEPT)
    return float(np.exp(seen if len(logs) * (1 - KEPT) >= 2 else max(seen, forecast)))
