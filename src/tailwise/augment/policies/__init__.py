"""The policies that the curriculum is compared with: AutoAugment, Fast AutoAugment, DADA and RandAugment.

Each is a table of sub-policies, and an image draws one of them. RandAugment's table is every pair of its
operations. AutoAugment's are torchvision's; the others lie beside this file, with their licence.
"""

import json
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tailwise.augment import colour, filters, geometry
from tailwise.augment.chains import SKIP, apply_drawn
from tailwise.common.transfer import send

_GEOMETRY: dict[str, Callable[..., Tensor]] = {
    "rotate": geometry.rotate,
    "shearx": geometry.shear_x,
    "sheary": geometry.shear_y,
    "translatex": lambda images, share: geometry.translate_x(images, share * images.shape[3]),
    "translatey": lambda images, share: geometry.translate_y(images, share * images.shape[2]),
}
_BLENDS = {"color": colour.color, "contrast": colour.contrast, "brightness": colour.brightness}
_BLENDS["sharpness"] = filters.sharpness
_OTHERS: dict[str, Callable[..., Tensor]] = {
    "solarize": colour.solarize,
    "solarizeadd": colour.solarize_add,
    "posterize": colour.posterize,
    "autocontrast": lambda images, _: colour.auto_contrast(images),
    "equalize": lambda images, _: colour.equalize(images),
    "invert": lambda images, _: colour.invert(images),
    "identity": lambda images, _: images,
}
NAMES = (*_GEOMETRY, *_BLENDS, *_OTHERS, "cutout")


class Entry(NamedTuple):
    """An operation whose value is `centre` ± `spread`, with a fair sign. Shifts and squares are shares of the side."""

    name: str
    probability: float
    centre: float = 0
    spread: float = 0


def searched(name: str, probability: float, magnitude: float) -> Entry:
    """Fast AutoAugment's and DADA's scale from 0 to 1, on which 0.5 leaves geometry and blends neutral."""
    if name in _GEOMETRY:
        return Entry(
            name, probability, spread=(60 if name == "rotate" else 0.6 if "shear" in name else 0.9) * (magnitude - 0.5)
        )
    low, high = {"solarize": (0, 256), "posterize": (4, 8), "cutout": (0, 0.2)}.get(name, (0.1, 1.9))
    return Entry(name, probability, low + (high - low) * magnitude)


def binned(name: str, probability: float, magnitude: float) -> Entry:
    """torchvision's scale, from its first bin at 0 to its last at 1."""
    if name in _GEOMETRY:
        return Entry(
            name, probability, spread=(30 if name == "rotate" else 0.3 if "shear" in name else 150 / 331) * magnitude
        )
    if name in _BLENDS:
        return Entry(name, probability, 1, 0.9 * magnitude)
    return Entry(name, probability, 8 - round(4 * magnitude) if name == "posterize" else 255 * (1 - magnitude))


def _like_the_curriculum(name: str, strength: float, side: int) -> Entry:
    if name in _GEOMETRY:
        return Entry(
            name, 1, spread=(30 if name == "rotate" else 0.3 if "shear" in name else 100 / side) * strength / 30
        )
    spans = {"posterize": (0, 4), "solarize": (0, 256), "solarizeadd": (0, 110), "cutout": (0, 40 / side)}
    low, high = spans.get(name, (0.1, 1.9))
    return Entry(name, 1, low + (high - low) * strength / 30)


def sub_policies(policy: str, side: int) -> Sequence[Sequence[Entry]]:
    if policy == "randaugment":  # the variant in sumyeongahn/CUDA_LTR, at the study's n = 2, m = 1
        return list(product([_like_the_curriculum(name, 1, side) for name in NAMES if name != "identity"], repeat=2))
    if policy == "randaugment-torchvision":  # at its n = 2, m = 9
        used = (name for name in NAMES if name not in ("solarizeadd", "invert", "cutout"))
        return list(product([binned(name, 1, 9 / 30) for name in used], repeat=2))
    family, _, data = policy.rpartition("-")
    if family == "autoaugment":
        from torchvision.transforms import AutoAugment, AutoAugmentPolicy

        pairs = AutoAugment(AutoAugmentPolicy(data)).policies
        return [[binned(name.lower(), chance, (step or 0) / 9) for name, chance, step in pair] for pair in pairs]
    pairs = json.loads(Path(__file__).with_name(f"{policy.replace('-', '_')}.json").read_bytes())["sub_policies"]
    return [[searched(name.lower(), *numbers) for name, *numbers in pair] for pair in pairs]


@cache
def _table(policy: str, side: int) -> np.ndarray:
    """Shaped (sub-policies, entries, fields), with each name as its place in NAMES."""
    return np.array([[(NAMES.index(name), *rest) for name, *rest in pair] for pair in sub_policies(policy, side)])


def apply_policy(images: Tensor, policy: str, rng: np.random.Generator, *, skip: Collection[str] = ()) -> Tensor:
    """Operations in `skip`, named as the curriculum's are, do nothing when they are drawn."""
    fill = 128 if policy.startswith("autoaugment") else 0  # as in the study's copy of each
    operations: list[Any] = [partial(_filled, function, fill) for function in _GEOMETRY.values()]
    operations += [*_BLENDS.values(), *_OTHERS.values(), partial(grey_square, rng=rng)]
    skipped = np.isin(NAMES, [name.replace("-", "") for name in skip])
    table, count = _table(policy, min(images.shape[2:])), len(images)
    images = images.clone()
    for name, probability, centre, spread in table[rng.integers(len(table), size=count)].transpose(1, 2, 0):
        drawn = name.astype(np.int64)
        drawn[(rng.random(count) >= probability) | skipped[drawn]] = SKIP
        apply_drawn(images, operations, drawn, centre + spread * rng.choice([-1, 1], count))
    return images


def _filled(move: Callable[..., Tensor], fill: int, images: Tensor, values: np.ndarray) -> Tensor:
    """Geometry fills with 0, and 8-bit arithmetic wraps round."""
    return move(images - fill, values) + fill


def grey_square(images: Tensor, share: np.ndarray, rng: np.random.Generator) -> Tensor:
    """The policies' own Cutout: its ends are inclusive, and it is pushed back in at the top and the left."""
    size = share[:, None] * min(images.shape[2:])

    def covered(side: int) -> Tensor:
        start = np.floor(np.maximum(0, rng.uniform(1, side, size.shape) - size / 2))
        return send((np.arange(side) >= start) & (np.arange(side) <= start + size) & (size > 0), images.device)

    inside = covered(images.shape[2])[:, None, :, None] & covered(images.shape[3])[:, None, None, :]
    return torch.where(inside, send([125, 123, 114], images.device, torch.uint8).view(3, 1, 1), images)
