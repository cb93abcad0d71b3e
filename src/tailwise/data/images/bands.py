"""Images whose bands are measurements, such as infrared or stains, and choosing three of them."""

import re
from collections.abc import Sequence
from typing import IO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from tailwise.data.images.depth import Deep, Note, Unreadable, check_size

_MOST_VALUES = 2**31
_SEVERAL = re.compile(r'(?:\bchannels=|SizeC=")(?!1\b)')  # as ImageJ and OME describe them


def begins(head: bytes) -> bool:
    """Whether it is a TIFF file."""
    return head[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def picked(values: np.ndarray, channels: Sequence[int]) -> np.ndarray:
    """Of (H, W, C) values, the bands that are counted from 1. One is grey, and two have no blue."""
    if max(channels) > values.shape[2]:
        raise Unreadable(f"it has {values.shape[2]} bands, and --channels asks for band {max(channels)}")
    chosen = values[..., [channel - 1 for channel in channels]]
    return chosen[..., 0] if len(channels) == 1 else np.pad(chosen, [(0, 0), (0, 0), (0, 3 - len(channels))])


def read(file: IO[bytes], channels: Sequence[int], note: Note) -> Deep | None:
    """None for a TIFF file that is an ordinary picture."""
    if not _may_have_bands(file):
        return None
    import tifffile

    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        series, page = tiff.series[0], tiff.pages.first
        sizes = dict(zip(series.axes, series.shape, strict=True))
        check_size(sizes["Y"], sizes["X"])
        if series.size > _MOST_VALUES:
            raise Unreadable(f"past the limit of {_MOST_VALUES:,} values")
        order = [series.axes.index(axis) for axis in "YXCS" if axis in sizes]
        values = np.moveaxis(series.asarray(), order, range(len(order)))
    count = sizes.get("C", 1) * sizes.get("S", 1)
    values = values.reshape(sizes["Y"], sizes["X"], count, -1)
    if values.shape[3] > 1:
        note("it has several pages, and only the first is used")
    values = values[..., 0]
    if not channels and count in (2, 4) and any(page.extrasamples) and _is_opacity(values[..., -1]):
        return None
    if not channels and count > 3:
        note(f"it has {count} bands, of which the first three are used; --channels chooses others")
    return Deep(picked(values, channels or range(1, 1 + min(3, count))))


def _may_have_bands(file: IO[bytes]) -> bool:
    try:
        image = Image.open(file, formats=["TIFF"])
    except UnidentifiedImageError:
        return True
    tags = getattr(image, "tag_v2", {})
    count = tags.get(ExifTags.Base.SamplesPerPixel, 1)
    has_more = count > 1 and image.mode not in ("CMYK", "PA") and (count != 3 or image.mode[0] in "LIF")
    return has_more or bool(_SEVERAL.search(str(tags.get(ExifTags.Base.ImageDescription, ""))))


def _is_opacity(band: np.ndarray) -> bool:
    """Writers mark any fourth band as opacity, so its values decide: they are all or nothing, but for the edges."""
    is_opaque = band == (1 if band.dtype.kind in "bf" else np.iinfo(band.dtype).max)
    return bool(is_opaque.any() and np.mean(is_opaque | (band == 0)) >= 0.9)
