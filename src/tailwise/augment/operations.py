"""The curriculum's 22 operations, and random chains of them.

The ranges are those of the authors' code (sumyeongahn/CUDA_LTR). Its oddities are kept, because the
published figures depend on them; docs/curriculum.md lists them.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from tailwise.augment import colour, filters, geometry
from tailwise.augment.chains import SKIP, apply_drawn
from tailwise.common.errors import TailwiseError, choose

FULL_STRENGTH = 30


class _Operation(NamedTuple):
    function: Callable[..., Tensor]
    span: tuple[float, float] | None = None  # the magnitudes at strength 0 and at FULL_STRENGTH
    signed: bool = False

    def __call__(self, images: Tensor, strengths: np.ndarray, signs: np.ndarray) -> Tensor:
        if self.span is None:
            return self.function(images)
        low, high = self.span
        magnitudes = low + (high - low) * strengths / FULL_STRENGTH
        return self.function(images, magnitudes * signs if self.signed else magnitudes)


_TABLE = {
    "flip": _Operation(geometry.flip),
    "mirror": _Operation(geometry.mirror),
    "edge-enhance": _Operation(filters.edge_enhance),
    "detail": _Operation(filters.detail),
    "smooth": _Operation(filters.smooth),
    "auto-contrast": _Operation(colour.auto_contrast),
    "equalize": _Operation(colour.equalize),
    "invert": _Operation(colour.invert),
    "gaussian-blur": _Operation(filters.gaussian_blur, (0, 2)),
    "resize-crop": _Operation(geometry.resize_crop, (1, 1.5)),
    "rotate": _Operation(geometry.rotate, (0, 30), signed=True),
    "posterize": _Operation(colour.posterize, (0, 4)),
    "solarize": _Operation(colour.solarize, (0, 256)),
    "solarize-add": _Operation(colour.solarize_add, (0, 110)),
    "color": _Operation(colour.color, (0.1, 1.9)),
    "contrast": _Operation(colour.contrast, (0.1, 1.9)),
    "brightness": _Operation(colour.brightness, (0.1, 1.9)),
    "sharpness": _Operation(filters.sharpness, (0.1, 1.9)),
    "shear-x": _Operation(geometry.shear_x, (0, 0.3), signed=True),
    "shear-y": _Operation(geometry.shear_y, (0, 0.3), signed=True),
    "translate-x": _Operation(geometry.translate_x, (0, 100), signed=True),
    "translate-y": _Operation(geometry.translate_y, (0, 100), signed=True),
}
OPERATIONS = tuple(_TABLE)


def operations_without(skip: Iterable[str]) -> list[str]:
    skipped = {choose("operation", name, OPERATIONS) for name in skip}
    if len(skipped) == len(OPERATIONS):
        raise TailwiseError("Every operation is switched off; leave at least one.")
    return [name for name in OPERATIONS if name not in skipped]


def apply_operation(name: str, images: Tensor, strengths: ArrayLike, signs: ArrayLike = 1) -> Tensor:
    """One operation on every image. `strengths` (0 to 30) and `signs` (±1) are one value or one per image."""
    operation = _TABLE[choose("operation", name, OPERATIONS)]
    return operation(images, _checked(images, strengths), np.asarray(signs))


def random_operations(
    images: Tensor, strengths: ArrayLike, rng: np.random.Generator, *, skip: Iterable[str] = ()
) -> Tensor:
    """Give an image of strength s a chain of s operations, drawn independently, each at strength s.

    Each operation runs once per position in the chain, over all the images that drew it, so the number
    of calls does not grow with the number of images: pass many at once.
    """
    operations = [_TABLE[name].__call__ for name in operations_without(skip)]
    strengths = _checked(images, strengths)
    images = images.clone()
    for position in range(int(strengths.max(initial=0))):
        active, drawn = strengths > position, np.full(len(images), SKIP)
        drawn[active] = rng.integers(len(operations), size=active.sum())
        apply_drawn(images, operations, drawn, strengths, rng.choice([-1, 1], size=len(images)))
    return images


def _checked(images: Tensor, strengths: ArrayLike) -> np.ndarray:
    if images.dtype != torch.uint8 or images.ndim != 4 or images.shape[1] != 3:
        found = f"{images.dtype} {tuple(images.shape)}"
        raise TailwiseError(f"Images must be a uint8 tensor shaped (N, 3, H, W), not {found}.")
    strengths = np.asarray(strengths, dtype=np.float64)
    if not ((strengths >= 0) & (strengths <= FULL_STRENGTH)).all():
        raise TailwiseError(f"Strengths must lie between 0 and {FULL_STRENGTH}.")
    return np.broadcast_to(strengths, len(images))
