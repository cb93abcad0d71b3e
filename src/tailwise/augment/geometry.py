"""Operations that move pixels. What moves in from outside the image is black."""

import numpy as np
import torch
from torch import Tensor

from tailwise.augment.resample import LANCZOS, Window, resize
from tailwise.common.transfer import send


def flip(images: Tensor) -> Tensor:
    return images.flip(2)


def mirror(images: Tensor) -> Tensor:
    return images.flip(3)


def _affine(images: Tensor, *matrix: np.ndarray | float) -> Tensor:
    """Pixel (X, Y) copies the one at (aX + bY + c, dX + eY + f), in Pillow's 16.16 fixed point."""
    height, width = images.shape[2:]
    a, b, c, d, e, f = np.broadcast_arrays(*matrix)
    from_centres = np.array([[a, d], [b, e], [c + a / 2 + b / 2, f + d / 2 + e / 2]])
    across, down, origin = send(np.floor(from_centres * 65536 + 0.5), images.device, torch.int64)[..., None]
    columns, rows = (torch.arange(side, device=images.device) for side in (width, height))
    x, y = ((origin + down * rows)[..., None] + (across * columns)[:, :, None]) >> 16
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    sources = ((y * width + x) * inside).flatten(1)[:, None].expand(-1, images.shape[1], -1)
    return images.flatten(2).gather(2, sources).view(images.shape) * inside[:, None]


def rotate(images: Tensor, degrees: np.ndarray) -> Tensor:
    y, x = images.shape[2] / 2, images.shape[3] / 2
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return _affine(images, cos, -sin, x - x * cos + y * sin, sin, cos, y - x * sin - y * cos)


def shear_x(images: Tensor, slope: np.ndarray) -> Tensor:
    return _affine(images, 1, slope, 0, 0, 1, 0)


def shear_y(images: Tensor, slope: np.ndarray) -> Tensor:
    return _affine(images, 1, 0, 0, slope, 1, 0)


def translate_x(images: Tensor, pixels: np.ndarray) -> Tensor:
    return _affine(images, 1, 0, pixels, 0, 1, 0)


def translate_y(images: Tensor, pixels: np.ndarray) -> Tensor:
    return _affine(images, 1, 0, 0, 0, 1, pixels)


def resize_crop(images: Tensor, scale: np.ndarray) -> Tensor:
    """Enlarge, and keep the middle."""

    def window(side: int) -> Window:
        scaled = (side * scale).astype(np.int64)
        return Window(0, side, scaled, scaled // 2 - side // 2)

    height, width = images.shape[2:]
    return resize(images, window(height), window(width), (height, width), LANCZOS)
