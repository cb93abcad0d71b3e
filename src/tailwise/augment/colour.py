"""Operations that change a pixel's value by its own value, or by its image's statistics."""

import numpy as np
import torch
from torch import Tensor

from tailwise.common.transfer import send


def _per_image(values: np.ndarray, images: Tensor, dtype: torch.dtype) -> Tensor:
    return send(values, images.device, dtype).view(-1, 1, 1, 1)


def invert(images: Tensor) -> Tensor:
    return ~images


def auto_contrast(images: Tensor) -> Tensor:
    low = images.amin((2, 3), keepdim=True).int()
    span = images.amax((2, 3), keepdim=True) - low
    stretched = (images - low) * 255 // span.clamp(min=1)
    return torch.where(span > 0, stretched.byte(), images)


def equalize(images: Tensor) -> Tensor:
    values = images.flatten(2).long()
    counts = values.new_zeros(*values.shape[:2], 256).scatter_add_(2, values, torch.ones_like(values))
    step = (values.shape[2] - counts.gather(2, values.amax(2, keepdim=True))) // 255
    below = counts.cumsum(2) - counts
    table = ((step // 2 + below) // step.clamp(min=1)).clamp(max=255).byte()
    return torch.where(step[..., None] > 0, table.gather(2, values).view(images.shape), images)


def posterize(images: Tensor, bits: np.ndarray) -> Tensor:
    kept = np.maximum(1, bits.astype(np.int64))
    return images & _per_image(256 - 2 ** (8 - kept), images, torch.uint8)


def solarize(images: Tensor, threshold: np.ndarray) -> Tensor:
    return torch.where(images >= _per_image(np.ceil(threshold), images, torch.int16), ~images, images)


def solarize_add(images: Tensor, offset: np.ndarray) -> Tensor:
    raised = (images + _per_image(np.floor(offset), images, torch.int16)).clamp(max=255).byte()
    return torch.where(raised >= 128, ~raised, raised)


def blend(base: Tensor, images: Tensor, factor: np.ndarray) -> Tensor:
    """`base` at factor 0, `images` at factor 1, truncated to 8 bits as Pillow did in the papers' time."""
    base = base.float()
    return (base + _per_image(factor, images, torch.float32) * (images - base)).clamp(0, 255).byte()


def grey(images: Tensor) -> Tensor:
    red, green, blue = images.int().split(1, dim=1)
    return (19595 * red + 38470 * green + 7471 * blue + 32768) >> 16


def color(images: Tensor, factor: np.ndarray) -> Tensor:
    return blend(grey(images), images, factor)


def contrast(images: Tensor, factor: np.ndarray) -> Tensor:
    area = images.shape[2] * images.shape[3]
    rounded_mean = (2 * grey(images).sum((2, 3), keepdim=True) + area) // (2 * area)
    return blend(rounded_mean, images, factor)


def brightness(images: Tensor, factor: np.ndarray) -> Tensor:
    return blend(images.new_zeros(()), images, factor)


def hue(images: Tensor, turns: np.ndarray) -> Tensor:
    """Turn the hue, which leaves each pixel's largest and smallest channel value as they are."""
    pixels = images.float()
    red, green, blue = pixels.split(1, dim=1)
    top = pixels.amax(1, keepdim=True)
    span = top - pixels.amin(1, keepdim=True)
    sixths = torch.where(
        top == red, green - blue, torch.where(top == green, blue - red + 2 * span, red - green + 4 * span)
    ) / span.clamp(min=1)
    sixths = sixths + 6 * _per_image(turns, images, torch.float32)
    position = torch.cat([sixths + offset for offset in (5, 3, 1)], 1) % 6
    return (top - span * torch.minimum(position, 4 - position).clamp(0, 1)).round().byte()
