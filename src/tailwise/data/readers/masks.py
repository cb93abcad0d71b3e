"""Telling segmentation masks from the photos that they belong to: by their names, and then by their pixels."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from tailwise.common.progress import log
from tailwise.data.images.depth import Unreadable
from tailwise.data.images.pictures import to_picture
from tailwise.data.readers.words import plain
from tailwise.data.shelves import Shelf
from tailwise.settings import Framing

_WORD = r"masks?|gt|seg|segmentations?|labels?|annotations?|anno|groundtruths?|trimaps?"
_AFFIX = re.compile(rf"[_ .-]({_WORD})(?:[_-]?\d+)?$|^({_WORD})[_ -]", re.IGNORECASE)
_FOLDER = re.compile(rf"(?:train|val|test)?(?:{_WORD})(?:class|object)?")
_LOSSLESS = (".png", ".bmp", ".gif", ".tif", ".tiff", ".pgm")
_ASKED, _COLOURS, _COVERED = 6, 8, 0.9  # of so many files of a kind, so few colours cover so much of each


def without(images: Sequence[Path], shelf: Shelf) -> list[Path]:
    """The photos. A mask is named after one, and has few colours where that has many."""
    by_stem, kinds = defaultdict[str, list[Path]](list), defaultdict[str, list[tuple[Path, str]]](list)

    @cache
    def of_folder(folders: tuple[str, ...]) -> str | None:
        return next((f"{name}/" for name in folders[::-1][:3] if _FOLDER.fullmatch(plain(name))), None)

    suffixes = defaultdict[tuple[tuple[str, ...], str], int](int)
    for path in images:
        by_stem[path.stem].append(path)
        suffixes[path.parts[:-1], path.stem] += 1
    for path in images:
        if (affix := _AFFIX.search(path.stem)) and (stem := _AFFIX.sub("", path.stem)) in by_stem:
            kinds[(affix[1] or affix[2]).lower()].append((path, stem))
        elif len(by_stem[path.stem]) > 1 and (folder := of_folder(path.parts[:-1])):
            kinds[folder].append((path, path.stem))
        elif suffixes[path.parts[:-1], path.stem] > 1 and path.suffix.lower() in _LOSSLESS:
            kinds[path.suffix.lower()].append((path, path.stem))

    def is_mask(path: Path, stem: str) -> bool:
        return _is_flat(path, shelf) and not all(_is_flat(twin, shelf) for twin in by_stem[stem][:_ASKED])

    found = (own for own in kinds.values() if all(is_mask(*pair) for pair in own[:: 1 + len(own) // _ASKED]))
    if left := {path for own in found for path, _ in own}:
        log.warning(f"Leaving out {len(left):,} masks of other images, such as {min(left)}.")
    return [path for path in images if path not in left]


def _is_flat(path: Path, shelf: Shelf) -> bool:
    try:
        picture = to_picture(shelf.read(path), Framing(image_size=64, pixel_range="full"))
    except Unreadable:
        return False
    pixels = np.asarray(picture.resize((64, 64), Image.Resampling.NEAREST)).reshape(-1, 3)
    return bool(np.sort(np.unique(pixels, axis=0, return_counts=True)[1])[-_COLOURS:].sum() >= _COVERED * len(pixels))
