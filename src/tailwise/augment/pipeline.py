"""The order in which a training image is augmented."""

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from tailwise.augment.basic import cutout, random_crop, random_mirror, random_quarter_turn, random_resized_crop
from tailwise.augment.jitter import colour_jitter
from tailwise.augment.operations import OPERATIONS, operations_without, random_operations
from tailwise.augment.policies import apply_policy
from tailwise.settings import Augmenting


def augment(images: Tensor, strengths: ArrayLike, settings: Augmenting, rng: np.random.Generator) -> Tensor:
    """Crop, shift, turn, mirror, jitter, a policy or the curriculum, Cutout. Holes are black, not normalised."""
    side = min(images.shape[2:])
    crop, padding = "none" if settings.no_crop else settings.crop, round(settings.crop_padding * side)
    if crop == "pad":
        images = random_crop(images, padding, rng)
    elif crop == "resized":
        images = random_resized_crop(images, padding, rng, area=settings.crop_area)
    if settings.shift:
        images = random_crop(images, round(settings.shift * side), rng, fill="replicate")
    if settings.quarter_turns:
        images = random_quarter_turn(images, rng)
    allowed = operations_without(settings.skip_operations)
    if "mirror" in allowed:
        images = random_mirror(images, rng)
    if settings.colour_jitter:
        images = colour_jitter(images, settings.colour_jitter, rng)
    if settings.augment not in ("none", "curriculum"):
        images = apply_policy(images, settings.augment, rng, skip=set(OPERATIONS) - set(allowed))
    images = random_operations(images, strengths, rng, skip=settings.skip_operations)
    if settings.cutout:
        images = cutout(images, round(settings.cutout_size * side), rng)
    return images
