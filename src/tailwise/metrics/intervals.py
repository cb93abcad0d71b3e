"""How far a score could be from the one that other images of the same kind would give."""

import numpy as np

_Z = 1.96


def interval(is_right: np.ndarray, strata: np.ndarray, clusters: np.ndarray) -> list[float]:
    """The 95% interval of the mean, over `strata`, of the share that is right."""
    return _wilson(*_worth(is_right, strata, clusters))


def range_of_test(
    is_right: np.ndarray, strata: np.ndarray, clusters: np.ndarray, groups: np.ndarray, size: float
) -> list[float]:
    """The same for the score of `size` further images, which have their own luck, and come in such `groups`."""
    (share, count), further = _worth(is_right, strata, clusters), _worth(is_right, strata, groups)[1]
    return _wilson(share, 1 / (1 / count + len(is_right) / (size * further)))


def _worth(is_right: np.ndarray, strata: np.ndarray, clusters: np.ndarray) -> tuple[float, float]:
    """The score, and how many independent images it is worth.

    They are worth fewer where small strata count as much as large ones, and where the images of a cluster are right
    or wrong together.
    """
    _, strata, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    hits = np.bincount(strata, is_right)
    weights, share = 1 / (len(sizes) * sizes[strata]), float(np.mean(hits / sizes))
    clusters = np.unique(clusters, return_inverse=True)[1]
    errors = weights * (is_right - (hits / sizes)[strata])
    if not errors.any():
        return share, 1 / np.square(np.bincount(clusters, weights)).sum()
    together = max(1, np.square(np.bincount(clusters, errors)).sum() / np.square(errors).sum())
    # A stratum of a few images that are all right shows no spread, though it has some.
    smoothed = (hits + 0.5 * together) / (sizes + together)
    alone = np.sum(smoothed * (1 - smoothed) / sizes) / len(sizes) ** 2
    return share, share * (1 - share) / (alone * together)


def _wilson(share: float, count: float) -> list[float]:
    centre = (share + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
    reach = _Z * np.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2)) / (1 + _Z**2 / count)
    return [max(0.0, min(share, float(centre - reach))), min(1.0, max(share, float(centre + reach)))]
