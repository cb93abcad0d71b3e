"""Operations that mix a pixel with its neighbours."""

import numpy as np
import torch
from torch import Tensor

from tailwise.augment.colour import blend
from tailwise.augment.resample import Taps, filter_rows


def _kernel(images: Tensor, centre: int, edge: int, corner: int) -> Tensor:
    """A symmetric 3×3 kernel, scaled to sum to 1. The outermost pixels are copied unfiltered."""
    result = images.clone()
    if min(images.shape[2:]) < 3:
        return result
    wide = images.short()
    middle, sides = wide[..., 1:-1], wide[..., :-2] + wide[..., 2:]
    outer_rows = edge * middle + corner * sides
    total = (centre * middle + edge * sides)[:, :, 1:-1] + outer_rows[:, :, :-2] + outer_rows[:, :, 2:]
    divisor = centre + 4 * edge + 4 * corner
    result[:, :, 1:-1, 1:-1] = ((total + divisor // 2) // divisor).clamp(0, 255)
    return result


def edge_enhance(images: Tensor) -> Tensor:
    return _kernel(images, centre=10, edge=-1, corner=-1)


def detail(images: Tensor) -> Tensor:
    return _kernel(images, centre=10, edge=-1, corner=0)


def smooth(images: Tensor) -> Tensor:
    return _kernel(images, centre=5, edge=1, corner=1)


def sharpness(images: Tensor, factor: np.ndarray) -> Tensor:
    return blend(smooth(images), images, factor)


def gaussian_blur(images: Tensor, deviation: np.ndarray) -> Tensor:
    """Pillow's approximation: three passes, each way, of a box filter with fractional ends."""
    weights = _box_weights(deviation)
    reach = weights.shape[1] // 2
    for _ in range(2):
        width = images.shape[3]
        sources = np.clip(np.arange(-reach, reach + 1)[:, None] + np.arange(width), 0, width - 1)
        taps = Taps.on(images.device, sources[None], weights[:, :, None], torch.int64, bits=24)
        for _ in range(3):
            images = filter_rows(images, taps)
        images = images.mT
    return images


def _box_weights(deviation: np.ndarray) -> np.ndarray:
    """Per image, the 24-bit weights of a box whose variance is a third of the Gaussian's."""
    variance = deviation.astype(np.float32)[:, None] ** 2 / 3
    whole = np.floor((np.sqrt(12 * variance + 1) - 1) / 2)
    part = (2 * whole + 1) * (whole * (whole + 1) - 3 * variance) / (6 * (variance - (whole + 1) ** 2))
    inner = (2**24 / (2 * (whole + part) + 1)).astype(np.int64)
    end = (2**24 - (2 * whole.astype(np.int64) + 1) * inner) // 2
    reach = int(whole.max()) + 1
    distance = np.abs(np.arange(-reach, reach + 1))
    return inner * (distance <= whole) + end * (distance == whole + 1)
