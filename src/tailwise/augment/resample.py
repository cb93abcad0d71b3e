"""Separable resampling in Pillow's fixed-point arithmetic, with a different window for each image."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from tailwise.common.transfer import send


class Filter(NamedTuple):
    support: int
    weight: Callable[[np.ndarray], np.ndarray]


BILINEAR = Filter(1, lambda x: np.maximum(0, 1 - np.abs(x)))
LANCZOS = Filter(3, lambda x: np.sinc(x) * np.sinc(x / 3) * (np.abs(x) < 3))
_BITS = 22


class Taps(NamedTuple):
    """For each image, tap and output column: a source column, and its weight times 2**bits."""

    sources: Tensor
    weights: Tensor
    bits: int

    @classmethod
    def on(cls, device: torch.device, sources: np.ndarray, weights: np.ndarray, dtype: torch.dtype, bits: int) -> Self:
        return cls(send(sources, device, torch.int64), send(weights, device, dtype), bits)


class Window(NamedTuple):
    """Per image, along one axis: resize `length` pixels from `start` to `scaled`, then skip `skip`."""

    start: np.ndarray | int
    length: np.ndarray | int
    scaled: np.ndarray | int
    skip: np.ndarray | int


def filter_rows(images: Tensor, taps: Taps) -> Tensor:
    """The weighted sums that `taps` describes, along the last axis, rounded to 8 bits."""
    sources = taps.sources.flatten(1)[:, None, None].expand(*images.shape[:3], -1)
    picked = images.gather(3, sources).unflatten(3, taps.sources.shape[1:])
    total = (picked * taps.weights[:, None, None]).sum(3, dtype=taps.weights.dtype)
    return ((total + (1 << (taps.bits - 1))) >> taps.bits).clamp(0, 255).byte()


def resize(images: Tensor, rows: Window, columns: Window, size: tuple[int, int], kind: Filter) -> Tensor:
    """Crop, resize and crop again, to images of `size` (height, width)."""
    images = filter_rows(images, _taps(columns, size[1], kind, images.device))
    return filter_rows(images.mT, _taps(rows, size[0], kind, images.device)).mT


def _taps(window: Window, size: int, kind: Filter, device: torch.device) -> Taps:
    distinct, which = np.unique(np.stack(np.broadcast_arrays(*window), axis=1), axis=0, return_inverse=True)
    start, length, scaled, skip = distinct.T[:, :, None, None]
    stretch = np.maximum(1, length / scaled)
    centre = (skip + np.arange(size) + 0.5) * (length / scaled)
    first = np.maximum(0, (centre - kind.support * stretch + 0.5).astype(np.int64))
    sources = first + np.arange(int(np.ceil(2 * kind.support * stretch.max())))[:, None]
    weights = kind.weight((sources - centre + 0.5) / stretch) * (sources < length)
    weights = np.trunc(weights / weights.sum(1, keepdims=True) * 2**_BITS + np.copysign(0.5, weights))
    table = Taps.on(device, start + np.minimum(sources, length - 1), weights, torch.int32, _BITS)
    index = send(which.ravel(), device)
    return Taps(table.sources[index], table.weights[index], _BITS)
