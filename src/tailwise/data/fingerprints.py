"""Knowing an image again: by its file, by its pixels, or roughly by its look."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tailwise.data.depth import Unreadable
from tailwise.data.pictures import to_pixels
from tailwise.settings import Framing

_SIDE, _FREQUENCIES = 32, 16
_LUMA = np.array([0.299, 0.587, 0.114])  # JPEG keeps brightness more exactly than colour
_FAINT = 48  # a wave this weak is what compression adds and removes, so its sign says nothing
FINGERPRINT = np.dtype(
    [
        ("content", "S64"),  # SHA-256 of the file, in hex
        ("pixels", "S16"),  # a hash of the decoded pixels, which a change of format or of tags leaves alone
        ("sketch", "u1", _FREQUENCIES**2 // 8),  # a perceptual hash, which recompressing and resizing hardly change
        ("colour", "u1", 3 + 16),  # the mean, and the brightness of each sixteenth of the picture
    ]
)
_COSINES = np.cos(np.outer(np.arange(_FREQUENCIES), np.arange(_SIDE) + 0.5) * np.pi / _SIDE)


def of_file(content: Any) -> bytes | None:
    """None for an image that is no file, or that cannot be opened."""
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest().encode()
    if not isinstance(content, Path):
        return None
    try:
        with content.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest().encode()
    except (OSError, ValueError):  # decoding will say why
        return None


def of_content(content: Any, framing: Framing) -> bytes | None:
    """An image in memory is known by its pixels."""
    if isinstance(content, Path | bytes):
        return of_file(content)
    try:
        return of_file(to_pixels(content, framing).tobytes())
    except Unreadable:
        return None


def take(content: Any, picture: Image.Image, pixels: np.ndarray) -> np.ndarray:
    """Of one image, from the whole `picture` and its framed `pixels`."""
    small = np.asarray(picture.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, reducing_gap=3))
    spectrum = _COSINES @ (small @ _LUMA) @ _COSINES.T
    values = (
        of_file(content) or of_file(pixels.tobytes()),
        hashlib.sha256(pixels.tobytes() + small.tobytes()).hexdigest()[:16],
        np.packbits(spectrum > _FAINT),
        np.append(small.mean((0, 1)), (small @ _LUMA).reshape(4, 8, 4, 8).mean((1, 3))).round(),
    )
    return np.array(values, dtype=FINGERPRINT)
