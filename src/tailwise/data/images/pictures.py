"""Turning one image, however it comes, into square 8-bit RGB. Training and prediction share this."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from tailwise.common.errors import TailwiseError
from tailwise.data.images import bands, colour, crops, depth, dicom
from tailwise.data.images.crops import Crop
from tailwise.data.images.depth import MAX_PIXELS, Deep, Note, Unreadable
from tailwise.settings import Framing

EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif", ".hif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".jp2", *dicom.SUFFIXES),
)
_MAY_BE_DEEP = ("PNG", "TIFF", "PPM")

with suppress(ImportError):  # an install for serving may do without HEIC
    import pillow_heif

    pillow_heif.register_heif_opener()


@dataclass
class Trace:
    """What decoding learns of an image that its 8-bit picture does not show."""

    detail: bytes = b""  # a hash of its values, if the picture has lost some
    is_deep: bool = False
    make: str = ""  # its size and its compression

    def of_values(self, values: np.ndarray) -> None:
        self.detail, self.is_deep = hashlib.sha256(f"{values.shape}".encode() + values.tobytes()).digest(), True


def to_pixels(content: Any, framing: Framing) -> np.ndarray:
    """An image upright, in RGB and square."""
    return squared(to_picture(content, framing), framing)


def to_picture(
    content: Any, framing: Framing, note: Note = lambda remark: None, trace: Trace | None = None
) -> Image.Image:
    """The whole image or box, upright and in 8-bit sRGB. `trace` is filled in, if there is one."""
    if not isinstance(content, Crop):
        return _decoded(content, framing, note, trace, 2 * framing.image_size)

    def decode(file: Any) -> tuple[Image.Image, Trace]:
        picture = _decoded(file, framing, note, own := Trace(), None)
        own.detail = own.detail or hashlib.sha256(f"{picture.size}".encode() + picture.tobytes()).digest()
        return picture, own

    part, own = content.whole.cut(content.place, decode)
    if trace:
        trace.detail, trace.is_deep, trace.make = own.detail + crops.as_bytes(content.box), own.is_deep, own.make
    return part


def _decoded(content: Any, framing: Framing, note: Note, trace: Trace | None, side: int | None) -> Image.Image:
    """`side` is as many pixels as are needed, if not all."""
    if measured := _measured(content, framing.channels, note):
        if trace and measured.values.dtype != np.uint8:
            trace.of_values(measured.values)
        return _opaque(depth.to_8_bits(measured, framing, note))
    with _opened(content) as image:
        picture = _in_8_bits(image, content, framing, note, trace, side)
        if not framing.channels:
            return _opaque(colour.in_srgb(picture, image.info))
        values = np.asarray(picture.convert("RGBA" if picture.has_transparency_data else "RGB"))
        return _opaque(Image.fromarray(bands.picked(values, framing.channels)))


def _in_8_bits(
    image: Image.Image, content: Any, framing: Framing, note: Note, trace: Trace | None, side: int | None
) -> Image.Image:
    if image.format in ("TIFF", "GIF", "PNG", "WEBP") and getattr(image, "is_animated", False):
        note("it has several pages, and only the first is used")
    size, make = image.size, _make(image)
    if image is not content and side:
        image.draft(None, (side, side))  # a JPEG can be decoded at a fraction of its size
    if trace:
        trace.make = make
        if image.format in ("JPEG", "MPO") and image.size != size:  # the file is open just past its headers
            trace.detail = hashlib.sha256(make.encode() + cast(Any, image).fp.read()).digest()
    if framing.pixel_range == "full":
        turned = depth.upright(image)
        if trace and turned.mode[0] in "IF":
            trace.of_values(np.asarray(turned))
        return _high_bytes(turned, framing, note)
    deep = _deep(image, content)
    if deep is None:
        return depth.upright(image)
    if trace:
        trace.of_values(deep.values)
    if framing.pixel_range == "auto" and deep.values.dtype == np.int32 and deep.values.max() > 255:
        deep = deep._replace(values=deep.values.clip(0, 65535).astype(np.uint16))  # as Pillow holds 16-bit PGM
    return depth.to_8_bits(deep, framing, note)


def _measured(content: Any, channels: Sequence[int], note: Note = lambda remark: None) -> Deep | None:
    """The values of what Pillow does not read: an array, a DICOM file, or a TIFF file with bands."""
    if isinstance(content, Image.Image | Unreadable):
        return None
    if not isinstance(content, Path | bytes):
        return _of_array(content, channels)
    with _as_unreadable(), _as_file(content) as file:
        head = file.read(dicom.HEAD)
        file.seek(0)
        if dicom.begins(head):
            found = dicom.read(file, note)
            return found._replace(values=bands.picked(np.atleast_3d(found.values), channels)) if channels else found
        return bands.read(file, channels, note) if bands.begins(head) else None


def _as_file(content: Path | bytes) -> IO[bytes]:
    return io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")


def _make(image: Image.Image) -> str:
    """A camera may choose new tables for each frame, so they count only in a file that names no camera."""
    is_from_camera = False
    with suppress(Exception):  # however the tags are broken
        is_from_camera = image.format in ("JPEG", "MPO") and ExifTags.Base.Model in image.getexif()
    return f"{image.size} {image.format} {'' if is_from_camera else getattr(image, 'quantization', '')}"


def size_of(content: Any) -> tuple[int, int] | None:
    """The upright width and height, or None if it is no image. Of an ordinary file only the header is read."""
    try:
        with suppress(Unreadable):
            if not isinstance(content, bytes) or not dicom.begins(content):
                with _opened(content) as image:
                    return image.size[::-1] if depth.is_on_its_side(image) else image.size
        found = _measured(content, ())
    except Unreadable:
        return None
    return found and (found.values.shape[1], found.values.shape[0])


def opens(content: Any) -> bool:
    """Whether a file is there and begins as an image does."""
    return (isinstance(content, bytes) and dicom.begins(content)) or size_of(content) is not None


def deep_values(content: Any, channels: Sequence[int] = ()) -> Deep | None:
    """The values of an image of more than 8 bits a sample. Other images cost only a look at their headers."""
    if isinstance(content, Crop):
        return content.whole.once(partial(deep_values, channels=channels), deep_values)
    try:
        if measured := _measured(content, channels):
            return None if measured.values.dtype == np.uint8 else measured
        with _opened(content, _MAY_BE_DEEP) as image:
            return _deep(image, content)
    except Unreadable:  # decoding will say why
        return None


def _open(file: Path | bytes, formats: tuple[str, ...] | None = None) -> Image.Image:
    return Image.open(io.BytesIO(file) if isinstance(file, bytes) else file, formats=formats)


@contextmanager
def _opened(content: Any, formats: tuple[str, ...] | None = None) -> Iterator[Image.Image]:
    if isinstance(content, Unreadable):
        raise content
    with (
        _as_unreadable(),
        nullcontext(content) if isinstance(content, Image.Image) else _open(content, formats) as image,
    ):
        depth.check_size(*image.size)
        yield image


@contextmanager
def _as_unreadable() -> Iterator[None]:
    """Whatever goes wrong with an image within the block is raised as `Unreadable`."""
    try:
        yield
    except UnidentifiedImageError:
        raise Unreadable("not an image in a known format") from None
    except Image.DecompressionBombError:
        raise Unreadable(f"past the limit of {MAX_PIXELS:,} pixels") from None
    except ModuleNotFoundError as error:  # in an install for serving
        raise Unreadable(f"its format needs a package: run `pip install {error.name}`") from None
    except Exception as error:  # each of Pillow's decoders has its own kinds, down to RuntimeError and struct.error
        reason = getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__
        raise Unreadable(reason.rstrip(".")) from error


def _deep(image: Any, content: Any) -> Deep | None:
    if image is content and depth.is_deep_colour(image):
        image.fp.seek(0)
        content = image.fp.read()
    return depth.read(image, partial(_open, content))


def _high_bytes(image: Image.Image, framing: Framing, note: Note) -> Image.Image:
    """The range "full": whole numbers run to 65,535, and floats to 1."""
    if image.mode.startswith("I"):
        return Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    return depth.to_8_bits(Deep(np.asarray(image)), framing, note) if image.mode == "F" else image


def _opaque(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def squared(image: Image.Image, framing: Framing) -> np.ndarray:
    (width, height), box = image.size, None
    if not framing.no_crop:
        side = min(width, height) * framing.crop_fraction
        box = (width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2
    resampling = Image.Resampling[framing.interpolation.upper()]
    return np.asarray(image.resize((framing.image_size,) * 2, resampling, box))


def _of_array(content: Any, channels: Sequence[int]) -> Deep:
    array = _checked(content, channels)
    return Deep.of(array * np.uint8(255) if array.dtype == np.bool_ else array)


def _checked(content: Any, channels: Sequence[int]) -> np.ndarray:
    """An array or a tensor as (H, W), (H, W, 3) or (H, W, 4)."""
    array = content.numpy(force=True) if hasattr(content, "requires_grad") else np.asarray(content)
    if array.ndim == 3 and array.shape[2] not in (1, 3, 4) and not (channels and array.shape[2] <= array.shape[0]):
        array = array.transpose(1, 2, 0)
    if channels and array.ndim in (2, 3):
        array = bands.picked(np.atleast_3d(array), channels)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.dtype.kind not in "buif" or not array.size or array.ndim < 2 or array.shape[2:] not in [(), (3,), (4,)]:
        raise TailwiseError(
            f"An image must be numbers shaped (H, W), (H, W, C) or (C, H, W), not {array.dtype} {array.shape}."
        )
    return array
