"""Images of more than 8 bits a sample: reading their true values, and bringing those to 8 bits."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from tailwise.settings import Framing

MAX_PIXELS = 175_000_000
Note = Callable[[str], object]  # hears what is worth saying about an image that can be used all the same
_TAG = ExifTags.Base
_NATIVE = sys.byteorder[0].upper()
_TURNS = dict(zip((2, 3, 4, 5, 6, 7, 8), map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), strict=True))


class Unreadable(Exception):
    """An image that is missing, damaged or of no use to the model."""


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise Unreadable(f"past the limit of {MAX_PIXELS:,} pixels")


class Deep(NamedTuple):
    values: np.ndarray  # (H, W) or (H, W, 3)
    alpha: np.ndarray | None = None  # in 8 bits
    white_is_zero: bool = False

    @classmethod
    def of(cls, samples: np.ndarray) -> "Deep":
        """From (H, W) or (H, W, C), where a second or fourth channel is opacity."""
        if samples.ndim == 2 or samples.shape[2] == 3:
            return cls(samples)
        colour, alpha = samples[..., :3] if samples.shape[2] == 4 else samples[..., 0], samples[..., -1]
        return cls(colour, _stretched(alpha, 0, _top_of_type(alpha)))

    @property
    def is_unit(self) -> bool:
        """Whether these are floats from 0 to 1, the usual form of an ordinary picture in PyTorch."""
        return self.values.dtype.kind == "f" and bool(0 <= self.values.min() <= self.values.max() <= 1)


def _turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return _TURNS.get(Image.Image.getexif(image).get(_TAG.Orientation, 1))
    except Exception:  # the pixels are whole, however the tags are broken
        return None


def upright(image: Image.Image) -> Image.Image:
    """Turned as its EXIF data says. Pillow's own function also rewrites that data, and fails on a mistyped tag."""
    image.load()
    return image if (turn := _turn(image)) is None else image.transpose(turn)


def is_on_its_side(image: Image.Image) -> bool:
    """Whether `upright` would swap its sides. Pillow gives a TIFF file's size as it is when upright."""
    return image.format != "TIFF" and _turn(image) in map(_TURNS.get, (5, 6, 7, 8))


def is_deep_colour(image: Any) -> bool:
    """Whether an image that is not loaded yet has 16-bit colours, of which Pillow keeps only the high bytes."""
    if image.mode not in ("RGB", "RGBA") or not getattr(image, "tile", None):
        return False
    if image.format == "TIFF":
        return 16 in image.tag_v2.get(_TAG.BitsPerSample, ())
    arguments = image.tile[0].args
    return ";16B" in arguments if image.format == "PNG" else image.format == "PPM" and arguments == ("RGB", 65535)


def read(image: Any, reopen: Callable[[], Image.Image]) -> Deep | None:
    """The values of a deep image, upright. Any other image is left unloaded."""
    if is_deep_colour(image):
        return Deep.of(_colour(image, reopen))
    tags = getattr(image, "tag_v2", {})
    is_signed = tags.get(_TAG.SampleFormat, (1,))[0] == 2
    if image.mode[0] not in "IF" and not (image.mode == "L" and is_signed):
        return None
    if tags and image.tile and image.tile[0].codec_name == "libtiff":  # which has put the bytes in native order
        _unpack_as(image, lambda mode: mode.replace("BS", "NS").replace("BF", "NF"))
    values = np.asarray(upright(image))
    if image.mode == "L":
        values = values.view(np.int8)
    elif image.mode == "I" and tags and not is_signed:
        values = values.view(np.uint32)
    return Deep(values, white_is_zero=tags.get(_TAG.PhotometricInterpretation) == 0)


def _unpack_as(image: Any, change: Callable[[str], str]) -> Image.Image:
    """Have Pillow pick other bytes out of each pixel when it loads `image`."""
    image.tile = [
        tile._replace(args=change(tile.args) if isinstance(tile.args, str) else (change(tile.args[0]), *tile.args[1:]))
        for tile in image.tile
    ]
    return image


def _colour(image: Any, reopen: Callable[[], Image.Image]) -> np.ndarray:
    """Decode the file twice: for the high bytes, and then, as if its byte order were the other, for the low."""
    tile = image.tile[0]
    if image.format == "PPM":
        if tile.codec_name != "ppm":
            raise Unreadable("a 16-bit PPM file must be binary, not text")
        image.fp.seek(tile.offset)
        return np.frombuffer(image.fp.read(6 * image.width * image.height), ">u2").reshape(image.height, -1, 3)
    if tile.args == "LA;16B":  # four bytes a pixel, so one pass gets them all
        return np.asarray(upright(_unpack_as(image, lambda mode: "RGBA"))).view(">u2").astype(np.uint16)
    order = _NATIVE if tile.codec_name == "libtiff" else "B"
    if image.format == "TIFF" and tile.codec_name != "libtiff" and image.tag_v2.prefix == b"II":
        order = "L"
    if tile.codec_name == "libtiff" and image.tag_v2.get(_TAG.PlanarConfiguration) == 2:
        raise Unreadable("compressed 16-bit colour in separate planes is not supported; save it interleaved or as PNG")

    def half(opened: Image.Image, order: str) -> np.ndarray:
        with opened:
            return np.asarray(upright(_unpack_as(opened, lambda mode: f"{mode.split(';')[0].upper()};16{order}")))

    return half(reopen(), order).astype(np.uint16) << 8 | half(reopen(), "LB".replace(order, ""))


def to_8_bits(deep: Deep, framing: Framing, note: Note) -> Image.Image:
    """By the model's one range, so that a brighter image stays brighter."""
    values = deep.values
    if values.dtype == np.uint8:
        pixels = values
    elif framing.unit_floats and deep.is_unit:
        pixels = _stretched(values, 0, 1)
    elif isinstance(framing.pixel_range, tuple):
        low, high = framing.pixel_range
        pixels = _stretched(values, low, high)
        if np.mean((values < low) | (values > high)) > 0.5:
            note(f"most of its values lie outside the model's range, {low:g} to {high:g}, and are clipped")
    else:
        pixels = _by_type(values, refuse_dark=framing.pixel_range == "auto")
    pixels = 255 - pixels if deep.white_is_zero else pixels
    return Image.fromarray(pixels if deep.alpha is None else np.dstack([pixels, deep.alpha]))


def _by_type(values: np.ndarray, *, refuse_dark: bool) -> np.ndarray:
    """For a model that has no range, because it has only seen ordinary pictures."""
    top, low, high = _top_of_type(values), values.min(), values.max()
    if not 0 <= low <= high <= top or (refuse_dark and 0 < 16 * float(high) < top == 65535):
        raise Unreadable(
            f"its values run from {low:g} to {high:g}, and the model takes {values.dtype.name} to run between 0 and "
            f"{top}. Convert it to 8 bits, before any normalisation, or train on such images"
        )
    return _stretched(values, 0, top)


def _top_of_type(values: np.ndarray) -> int:
    return 1 if values.dtype.kind == "f" else 65535 if values.dtype.name == "uint16" else 255


def _stretched(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """A value that is not a number, as rasters mark a gap, becomes black."""
    scaled = (values - np.float64(low) if low else values) * (255 / (high - low))
    return np.rint(np.nan_to_num(scaled, copy=False).clip(0, 255, out=scaled)).astype(np.uint8)
