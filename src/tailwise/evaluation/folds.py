"""Dealing images into the folds of a cross-validation."""

import warnings

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

FOLDS = 5
NEVER = -1  # the fold of an image that is always learnt, because its class cannot do without it


def deal(labels: np.ndarray, clusters: np.ndarray, seed: int) -> np.ndarray:
    """Each image's fold. A cluster stays whole, and no fold takes all of a class."""
    labels, clusters = (_by_first_appearance(values) for values in (labels, clusters))
    folds, count = (
        np.full(len(labels), NEVER),
        min(FOLDS, clusters.max(initial=0) + 1, np.bincount(labels).max(initial=0)),
    )
    if count < 2:
        return folds
    with warnings.catch_warnings(action="ignore"):  # of classes with fewer images than there are folds
        # The clusters are shuffled here, because scikit-learn's own shuffle spoils its stratification.
        shuffled = np.random.default_rng(seed).permutation(clusters.max() + 1)[clusters]
        for fold, (_, rows) in enumerate(StratifiedGroupKFold(count).split(labels, labels, shuffled)):
            folds[rows] = fold
    for rows in np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1]):
        if (folds[rows] == folds[rows[0]]).all():
            folds[clusters == np.bincount(clusters[rows]).argmax()] = NEVER
    return folds


def for_distances(labels: np.ndarray, clusters: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Folds that hold out every image, even one that no head can do without, so that it shows how far its class lies.

    Classes too small for five folds get ten all the same. With a half held out, the rest would all seem far away.
    """
    if folds.max(initial=NEVER) + 1 == FOLDS:
        return np.where(folds == NEVER, _by_first_appearance(clusters) % FOLDS, folds)
    order = np.argsort(_by_first_appearance(labels), kind="stable")
    return _by_first_appearance(clusters[order])[np.argsort(order)] % (2 * FOLDS)


def _by_first_appearance(values: np.ndarray) -> np.ndarray:
    """Numbers that do not depend on what the values are called."""
    _, first, numbers = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[numbers]
