"""Dealing images into the folds of a cross-validation."""

import numpy as np

from tailwise.common.arrays import by_first_appearance, rows_by_number

FOLDS = 5
NEVER = -1  # the fold of an image that is always learnt, because its class cannot do without it


def deal(labels: np.ndarray, clusters: np.ndarray, seed: int) -> np.ndarray:
    """Each image's fold. A cluster stays whole, and no fold takes all of a class."""
    labels, clusters = (by_first_appearance(values) for values in (labels, clusters))
    folds, count = (
        np.full(len(labels), NEVER),
        min(FOLDS, clusters.max(initial=0) + 1, np.bincount(labels).max(initial=0)),
    )
    if count < 2:
        return folds
    folds = _evenly(labels, clusters, count, np.random.default_rng(seed))
    for rows in rows_by_number(labels):
        if (folds[rows] == folds[rows[0]]).all():
            folds[clusters == np.bincount(clusters[rows]).argmax()] = NEVER
    return folds


def for_distances(labels: np.ndarray, clusters: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Folds that hold out every image, even one that no head can do without, so that it shows how far its class lies.

    Classes too small for five folds get ten all the same. With a half held out, the rest would all seem far away.
    """
    if folds.max(initial=NEVER) + 1 == FOLDS:
        return np.where(folds == NEVER, by_first_appearance(clusters) % FOLDS, folds)
    order = np.argsort(by_first_appearance(labels), kind="stable")
    return by_first_appearance(clusters[order])[np.argsort(order)] % (2 * FOLDS)


def _evenly(labels: np.ndarray, clusters: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The largest clusters first, each to the fold that has least of its classes. Lone images then fill the gaps."""
    folds, loads = np.zeros(len(labels), dtype=np.int64), np.zeros((labels.max() + 1, count))
    weights, totals = np.bincount(labels) ** -2.0, np.zeros(count)
    several = rows_by_number(rng.permutation(clusters.max() + 1)[clusters], 2)
    for rows in sorted(several, key=len, reverse=True):
        own = labels[rows]
        folds[rows] = fold = np.lexsort((totals, weights[own] @ loads[own]))[0]
        np.add.at(loads[:, fold], own, 1)
        totals[fold] += len(rows)
    lone = rng.permutation(np.flatnonzero(np.bincount(clusters)[clusters] == 1))
    for rows in (lone[part] for part in rows_by_number(labels[lone])):
        levels = (loads[labels[rows[0]]] + totals / (len(labels) + 1))[:, None] + np.arange(len(rows))
        folds[rows] = np.argsort(levels.ravel(), kind="stable")[: len(rows)] // len(rows)
        totals += np.bincount(folds[rows], minlength=count)
    return folds
