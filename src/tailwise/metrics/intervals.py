"""How far a score could be from the one that endless images of the same kind would give."""

import numpy as np

_Z = 1.96


def interval(is_right: np.ndarray, strata: np.ndarray, clusters: np.ndarray, further: float = np.inf) -> list[float]:
    """The 95% interval of the mean, over `strata`, of the share that is right.

    It is Wilson's, for as many independent images as these are worth. They are worth fewer where small strata
    count as much as large ones, and where the images of a cluster are right or wrong together. With so many
    `further` images, it is the interval of the score that those will get, which has its own luck.
    """
    _, strata, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    hits = np.bincount(strata, is_right)
    weights, share = 1 / (len(sizes) * sizes[strata]), float(np.mean(hits / sizes))
    clusters = np.unique(clusters, return_inverse=True)[1]
    errors = weights * (is_right - (hits / sizes)[strata])
    if errors.any():
        together = max(1, np.square(np.bincount(clusters, errors)).sum() / np.square(errors).sum())
        # A stratum of a few images that are all right shows no spread, though it has some.
        smoothed = (hits + 0.5 * together) / (sizes + together)
        alone = np.sum(smoothed * (1 - smoothed) / sizes) / len(sizes) ** 2
        count = share * (1 - share) / (alone * together)
    else:
        count = 1 / np.square(np.bincount(clusters, weights)).sum()
    count /= 1 + len(is_right) / further
    centre = (share + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
    reach = _Z * np.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2)) / (1 + _Z**2 / count)
    return [max(0.0, min(share, float(centre - reach))), min(1.0, max(share, float(centre + reach)))]
