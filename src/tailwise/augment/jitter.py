"""Colour jitter, and the views that contrastive learning makes with it."""

import numpy as np
from torch import Tensor

from tailwise.augment import colour, filters
from tailwise.augment.basic import random_mirror, random_resized_crop
from tailwise.augment.chains import SKIP, apply_drawn


def colour_jitter(
    images: Tensor, amount: float, rng: np.random.Generator, *, hue: float = 0, probability: float = 1
) -> Tensor:
    """Brightness, contrast and colour by factors of 1 ± `amount`, and hue by ± `hue` turns, in a random order."""
    operations = [colour.brightness, colour.contrast, colour.color] + [colour.hue] * (hue > 0)
    orders = rng.permuted(np.tile(np.arange(len(operations)), (len(images), 1)), axis=1)
    orders[rng.random(len(images)) >= probability] = SKIP
    images = images.clone()
    for drawn in orders.T:
        offsets = rng.uniform(-1, 1, len(images))
        apply_drawn(images, operations, drawn, np.where(drawn == 3, hue * offsets, 1 + amount * offsets))
    return images


def contrastive_view(images: Tensor, rng: np.random.Generator, *, area: float, blur: float) -> Tensor:
    """SimCLR's: a resized crop of at least `area`, mirror, jitter, at times grey, and blur with probability `blur`."""
    count = len(images)
    images = random_mirror(random_resized_crop(images, 0, rng, area=area), rng)
    images = colour_jitter(images, 0.4, rng, hue=0.1, probability=0.8)
    apply_drawn(images, [colour.color], np.where(rng.random(count) < 0.2, 0, SKIP), np.zeros(count))
    apply_drawn(
        images, [filters.gaussian_blur], np.where(rng.random(count) < blur, 0, SKIP), rng.uniform(0.1, 2, count)
    )
    return images
