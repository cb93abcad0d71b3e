"""Turning one image, however it comes, into square 8-bit RGB. Training and prediction share this."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError

from tailwise.errors import TailwiseError
from tailwise.settings import Framing

MAX_PIXELS = 175_000_000
EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"),
)

# Pillow warns from half of the size that it refuses, which is just above our own limit.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Unreadable(Exception):
    """A file that is missing, damaged or not an image."""


def to_pixels(content: Any, framing: Framing) -> np.ndarray:
    """An image upright, in RGB and square."""
    if isinstance(content, Image.Image):
        return _square(content, framing)
    if not isinstance(content, Path | bytes):
        return _square(_from_array(content), framing)
    try:
        with Image.open(io.BytesIO(content) if isinstance(content, bytes) else content) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.draft(None, (2 * framing.image_size,) * 2)  # a JPEG can be decoded at a fraction of its size
            return _square(image, framing)
    except UnidentifiedImageError:
        raise Unreadable("not an image in a known format") from None
    except Image.DecompressionBombError:
        raise Unreadable(f"past the limit of {MAX_PIXELS:,} pixels") from None
    except (OSError, ValueError, SyntaxError, EOFError, TailwiseError) as error:
        raise Unreadable(getattr(error, "strerror", None) or str(error).rstrip(".")) from error


def _square(image: Image.Image, framing: Framing) -> np.ndarray:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip rather than scale
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        image = _from_array(np.asarray(image))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    (width, height), box = image.size, None
    if not framing.no_crop:
        side = min(width, height) * framing.crop_fraction
        box = (width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2
    resampling = Image.Resampling[framing.interpolation.upper()]
    return np.asarray(image.convert("RGB").resize((framing.image_size,) * 2, resampling, box))


def _from_array(content: Any) -> Image.Image:
    array = content.numpy(force=True) if isinstance(content, torch.Tensor) else np.asarray(content)
    if array.ndim == 3 and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.dtype.kind not in "buif" or not array.size or array.ndim < 2 or array.shape[2:] not in [(), (3,), (4,)]:
        raise TailwiseError(
            f"An image must be numbers shaped (H, W), (H, W, C) or (C, H, W), not {array.dtype} {array.shape}."
        )
    top = 1 if array.dtype.kind in "bf" else 65535 if array.dtype == np.uint16 else 255
    if not 0 <= array.min() <= array.max() <= top:
        raise TailwiseError(
            f"Pixels of type {array.dtype} must lie between 0 and {top}, not between {array.min():g} and "
            f"{array.max():g}. Pass images before any normalisation."
        )
    return Image.fromarray(np.rint(array * (255 / top)).astype(np.uint8))
