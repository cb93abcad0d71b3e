"""For the recipe `auto`: whether the images lie at any angle, as under a microscope, so that turning them is harmless.

If they do, the changes that a quarter turn makes to a class's embeddings point in no common direction. Mirroring has
no such test: DINOv2 is so blind to it that the letters b and d pass.
"""

import numpy as np

from tailwise.data.images.decode import readable_pixels
from tailwise.data.listing import Listing
from tailwise.workflows.steps.plan import Plan

_FEWEST, _MOST = 12, 24  # images of a class
_TOLERATED, _SPREAD = 0.02, 0.2  # the mean cosine that is let pass, and the spread of one cosine by chance


def lie_at_any_angle(plan: Plan, training: Listing) -> bool:
    """In every class. One that is too small to tell counts against it."""
    if training.counts.min() < _FEWEST:
        return False
    assert plan.fixed is not None
    # Not through the cache, where `cache --clear` could not tell which files these came from.
    rng, embed = np.random.default_rng(plan.settings.seed), plan.fixed.embedder(plan.exact)
    for rows in training.rows_by_class():
        chosen = training.rows[np.sort(rng.permutation(rows)[:_MOST])]
        pixels = readable_pixels(training.source.fetch(chosen), plan.settings)
        if len(pixels) < _FEWEST or not is_aimless(embed(np.rot90(pixels, axes=(1, 2)).copy()) - embed(pixels)):
            return False
    return True


def is_aimless(changes: np.ndarray) -> bool:
    """Whether the mean cosine between two of them is within chance of nothing."""
    directions = changes / np.linalg.norm(changes, axis=1, keepdims=True).clip(1e-12)
    pairs, cosines = len(changes) * (len(changes) - 1), np.square(directions.sum(0)).sum() - np.square(directions).sum()
    return bool(pairs and cosines / pairs <= _TOLERATED + 3 * _SPREAD * np.sqrt(2 / pairs))
