"""Crop, shift, mirror, turn and Cutout, each drawn anew for every image."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tailwise.augment.resample import BILINEAR, Window, resize
from tailwise.common.transfer import send


def random_crop(images: Tensor, padding: int, rng: np.random.Generator, *, fill: str = "constant") -> Tensor:
    """Pad on every side, with black or by a mode of `F.pad`, then cut out a window of the original size."""
    count, _, height, width = images.shape
    top, left = send(rng.integers(2 * padding + 1, size=(2, count)), images.device)
    windows = F.pad(images, (padding,) * 4, fill).unfold(2, height, 1).unfold(3, width, 1)
    return windows[torch.arange(count, device=images.device), :, top, left]


def random_resized_crop(images: Tensor, padding: int, rng: np.random.Generator, *, area: float = 0.08) -> Tensor:
    """Pad with black, then stretch a random box to the original size, as torchvision's RandomResizedCrop."""
    count, _, height, width = images.shape
    top, left, box_height, box_width = random_boxes(count, height + 2 * padding, width + 2 * padding, rng, area)
    rows, columns = Window(top, box_height, height, 0), Window(left, box_width, width, 0)
    return resize(F.pad(images, (padding,) * 4), rows, columns, (height, width), BILINEAR)


def random_boxes(
    count: int, height: int, width: int, rng: np.random.Generator, smallest: float = 0.08
) -> tuple[np.ndarray, ...]:
    """Top, left, height and width of boxes with at least `smallest` of the area and an aspect of 3/4 to 4/3.

    A box that does not fit in ten tries becomes the whole image.
    """
    area = height * width * rng.uniform(smallest, 1, (10, count))
    aspect = np.exp(rng.uniform(np.log(3 / 4), np.log(4 / 3), (10, count)))
    tall, wide = np.rint(np.sqrt([area / aspect, area * aspect])).astype(np.int64)
    fits = (tall > 0) & (tall <= height) & (wide > 0) & (wide <= width)
    first = fits.argmax(0), np.arange(count)
    tall, wide = np.where(fits[first], tall[first], height), np.where(fits[first], wide[first], width)
    return rng.integers(height - tall + 1), rng.integers(width - wide + 1), tall, wide


def random_mirror(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Swap left and right in about half of the images."""
    mirrored = send(rng.random(len(images)) < 0.5, images.device).view(-1, 1, 1, 1)
    return torch.where(mirrored, images.flip(3), images)


def random_quarter_turn(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Turn each square image by 0, 90, 180 or 270 degrees."""
    quarter, half = send(rng.random((2, len(images))) < 0.5, images.device).view(2, -1, 1, 1, 1)
    images = torch.where(quarter, images.rot90(1, (2, 3)), images)
    return torch.where(half, images.flip(2, 3), images)


def cutout(images: Tensor, size: int, rng: np.random.Generator) -> Tensor:
    """Black out a square of side `size` around a random pixel; it may hang over the edge."""

    def covered(side: int) -> Tensor:
        offset = np.arange(side) - rng.integers(side, size=(len(images), 1)) + size // 2
        return send((offset >= 0) & (offset < size), images.device)

    rows, columns = covered(images.shape[2]), covered(images.shape[3])
    return images * ~(rows[:, None, :, None] & columns[:, None, None, :])
