"""Mixing pairs of images in favour of rare classes. Each function takes a run of consecutive batches."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tailwise.common.transfer import send


class Mixed(NamedTuple):
    images: Tensor
    partners: np.ndarray  # the label of the image that was mixed in
    share: np.ndarray  # how much of the target stays with the image's own label


def cmo_is_active(epoch: int, epochs: int) -> bool:
    """CMO rests in the first 4 and the last 3 of 200 epochs, and in proportion in other schedules."""
    return round(0.02 * epochs) <= epoch < epochs - round(0.015 * epochs)


def cmo(
    images: Tensor,
    labels: np.ndarray,
    batch_size: int,
    draw_balanced: Callable[[int], tuple[Tensor, np.ndarray]],
    rng: np.random.Generator,
) -> Mixed:
    """Context-rich minority over-sampling, as in naver-ai/cmo.

    Half of the batches get one box pasted in from images that `draw_balanced(count)` draws evenly over
    the classes.
    """
    mixed = Mixed(images.clone(), labels.copy(), np.ones(len(labels)))
    starts = np.arange(0, len(labels), batch_size)
    starts = starts[rng.random(len(starts)) < 0.5]
    if not len(starts):
        return mixed
    sizes = np.minimum(batch_size, len(labels) - starts)
    foregrounds, partners = draw_balanced(int(sizes.sum()))
    sides = np.array(images.shape[2:])
    for number, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        half, centre = (sides * np.sqrt(1 - rng.random())).astype(np.int64) // 2, rng.integers(sides)
        (top, left), (bottom, right) = np.maximum(centre - half, 0), np.minimum(centre + half, sides)
        batch, drawn = slice(start, start + size), slice(number * batch_size, number * batch_size + size)
        mixed.images[batch, :, top:bottom, left:right] = foregrounds[drawn, :, top:bottom, left:right]
        mixed.partners[batch] = partners[drawn]
        mixed.share[batch] = 1 - (bottom - top) * (right - left) / sides.prod()
    return mixed


def remix(images: Tensor, labels: np.ndarray, batch_size: int, counts: np.ndarray, rng: np.random.Generator) -> Mixed:
    """Rebalanced mixup, as in ntucllab/imbalanced-DL, except that the blend is rounded to 8 bits.

    The whole target goes to a class that is at least 3 times rarer and makes up over half of the blend.
    """
    blended, pairs, blend = _blended(images, batch_size, rng.random, rng)
    own, other = counts[labels], counts[labels[pairs]]
    share = np.select([(own >= 3 * other) & (blend < 0.5), (other >= 3 * own) & (blend > 0.5)], [0, 1], blend)
    return Mixed(blended, labels[pairs], share)


def mixup(images: Tensor, labels: np.ndarray, batch_size: int, rng: np.random.Generator) -> Mixed:
    """With one share from Beta(0.4, 0.4) for each batch, as BalPoE has it. The blend is rounded to 8 bits."""
    blended, pairs, blend = _blended(images, batch_size, lambda count: rng.beta(0.4, 0.4, count), rng)
    return Mixed(blended, labels[pairs], blend)


def _blended(
    images: Tensor, batch_size: int, draw: Callable[[int], np.ndarray], rng: np.random.Generator
) -> tuple[Tensor, np.ndarray, np.ndarray]:
    """Also each image's partner in its batch, and its own share of the blend."""
    batch = np.arange(len(images)) // batch_size
    pairs = np.lexsort((rng.random(len(images)), batch))
    blend = draw(batch[-1] + 1)[batch]
    weight = send(blend, images.device, torch.float32).view(-1, 1, 1, 1)
    return images[send(pairs, images.device)].float().lerp(images.float(), weight).round().byte(), pairs, blend
