"""Knowing an image again: by its file, by its pixels, or roughly by its look."""

import hashlib
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tailwise.data.images.crops import Crop
from tailwise.data.images.pictures import Trace

_SIDE, _FREQUENCIES = 32, 16
_LUMA = np.array([0.299, 0.587, 0.114])  # JPEG keeps brightness more exactly than colour
_FAINT = 48  # a wave this weak is what compression adds and removes, so its sign says nothing
_CELLS, GRAIN_STEPS = 16, 16  # along a side, and to a level of brightness
FINGERPRINT = np.dtype(
    [
        ("content", "S64"),  # SHA-256 of the file, in hex; of the values, for an image in memory
        ("whole", "S16"),  # a hash of all its pixels, which a change of format or of tags leaves alone
        ("pixels", "S16"),  # a hash of the pixels that the network sees, which different images may share
        ("sketch", "u1", _FREQUENCIES**2 // 8),  # a perceptual hash, which recompressing and resizing hardly change
        ("colour", "u1", 3 + 16),  # the mean, and the brightness of each sixteenth of the picture
        ("grain", "u1", _CELLS**2),  # the low bits of each cell's mean brightness, in which two shots of a scene differ
        ("make", "u4"),  # a hash of its size and compression, which one camera's frames share and a copy does not
        ("is_deep", "?"),  # whether its pixels depend on the model's range of values
    ]
)
_COSINES = np.cos(np.outer(np.arange(_FREQUENCIES), np.arange(_SIDE) + 0.5) * np.pi / _SIDE)


def of_file(content: Any) -> bytes | None:
    """None for an image that is no file, or that cannot be opened."""
    if isinstance(content, Crop):
        return content.whole.once(of_file)
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest().encode()
    if not isinstance(content, Path):
        return None
    try:
        with content.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest().encode()
    except (OSError, ValueError):  # decoding will say why
        return None


def take(of_content: bytes | None, picture: Image.Image, pixels: np.ndarray, trace: Trace) -> np.ndarray:
    """The fingerprint of one image, from the hash of any file, the whole `picture` and its framed `pixels`."""
    small = np.asarray(picture.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, reducing_gap=3))
    spectrum = _COSINES @ (small @ _LUMA) @ _COSINES.T
    cells = np.asarray(picture.convert("F").resize((_CELLS, _CELLS), Image.Resampling.BILINEAR))
    whole = hashlib.sha256(trace.detail or f"{picture.size}".encode() + picture.tobytes()).hexdigest()
    values = (
        of_content or whole,
        whole[:16],
        hashlib.sha256(pixels.tobytes() + small.tobytes()).hexdigest()[:16],
        np.packbits(spectrum > _FAINT),
        np.append(small.mean((0, 1)), (small @ _LUMA).reshape(4, 8, 4, 8).mean((1, 3))).round(),
        (cells.ravel() * GRAIN_STEPS).round().astype(int) % 256,
        zlib.crc32((trace.make or f"{picture.size}").encode()) or 1,
        trace.is_deep,
    )
    return np.array(values, dtype=FINGERPRINT)
