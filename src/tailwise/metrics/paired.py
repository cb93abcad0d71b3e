"""The difference between two models' scores on the same images."""

import numpy as np
from scipy import stats
from scipy.optimize import brentq

_LEVEL = 0.05


def _together(changes: np.ndarray, clusters: np.ndarray) -> float:
    """How many images it takes to be worth one, where those of a cluster change together."""
    sums = np.bincount(np.unique(clusters, return_inverse=True)[1], changes)
    return max(1.0, float(np.square(sums).sum() / np.square(changes).sum())) if changes.any() else 1.0


def of_share(changes: np.ndarray, clusters: np.ndarray | None = None, comparisons: int = 1) -> list[float]:
    """Tango's score interval for the change in a share. An image's change is 1 if it is fixed and −1 if it is broken.

    It covers 95%, for each of so many `comparisons` at once (Bonferroni).
    """
    worth = 1 if clusters is None else 1 / _together(changes, clusters)
    fixed, broken, count = (worth * int(np.sum(part)) for part in (changes > 0, changes < 0, np.ones(len(changes))))
    seen, reach = (fixed - broken) / count, stats.norm.isf(_LEVEL / 2 / comparisons)

    def beyond(change: float) -> float:
        slope = (2 * count - fixed + broken) * change - fixed - broken
        likeliest = (np.sqrt(max(0, slope**2 + 8 * count * broken * change * (1 - change))) - slope) / (4 * count)
        variance = count * (2 * likeliest + change * (1 - change))
        return abs(fixed - broken - count * change) - reach * np.sqrt(max(variance, 1e-18))

    return [end if seen == end else brentq(beyond, seen, end) for end in (-1.0, 1.0)]


def of_mean(changes: np.ndarray, strata: np.ndarray, clusters: np.ndarray) -> list[float]:
    """The 95% interval for the change in the mean, over `strata`, of the share that is right."""
    _, strata, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    weighted = changes / (len(sizes) * sizes[strata])
    # As if one more image had changed, so that two models that agree on a few images are not called equal.
    variance = np.square(weighted).sum() * _together(weighted, clusters) + np.mean((len(sizes) * sizes) ** -2.0)
    reach = stats.norm.isf(_LEVEL / 2) * np.sqrt(variance)
    return np.clip([weighted.sum() - reach, weighted.sum() + reach], -1, 1).tolist()
