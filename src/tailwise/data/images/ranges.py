"""Measuring the one range of values that a model maps to black and white, from its training images."""

import hashlib
import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import Image

from tailwise.common import files, progress
from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.data.images import survey
from tailwise.data.images.crops import Crop
from tailwise.data.images.decode import CACHE_VERSION
from tailwise.data.images.pictures import deep_values
from tailwise.data.listing import Item, Listing
from tailwise.settings import Framing

Framed = TypeVar("Framed", bound=Framing)


class _Extent(NamedTuple):
    low: float
    high: float
    inner_low: float  # without the few most extreme pixels, which a sensor's faults may have set
    inner_high: float
    is_float: bool
    is_array: bool


def is_needed(listing: Listing, framing: Framing) -> bool:
    """Whether the survey meets a deep image. Any that it misses shows in its fingerprint, once it is decoded."""
    items = listing.source.fetch(listing.rows[survey.sample(listing)])
    return any(deep_values(item.read(), framing.channels) for item in items)


def fitted(framing: Framed, listing: Listing) -> Framed:
    """`framing` with the range of the deep images in `listing`, if it is still "auto" and there are any."""
    if framing.pixel_range != "auto":
        return framing
    stamp = listing.source.stamp()
    key = hashlib.sha256(f"{CACHE_VERSION} {stamp} {framing.channels}".encode() + listing.rows.tobytes()).hexdigest()
    path = files.cache_folder() / "ranges" / key
    found = json.loads(path.read_bytes()) if stamp and path.exists() else _measure(listing, framing)
    if not found:
        return framing
    if stamp and not path.exists():
        files.write(path, json.dumps(found).encode())
    low, high = found["pixel_range"]
    log.info(f"Some images have more than 8 bits. In all such images, {low:g} is taken as black and {high:g} as white.")
    return framing.model_copy(update=found | {"pixel_range": (float(low), float(high))})


def _measure(listing: Listing, framing: Framing) -> dict[str, Any]:
    extents = list(_extents(listing, framing))
    floats, whole = ([extent for extent in extents if extent.is_float == kind] for kind in (True, False))
    if any(extent.is_array and extent.low < 0 for extent in floats):
        raise TailwiseError(
            "Some arrays of floats are negative. Pass images before any normalisation or, if these are the "
            "measured values, pass the setting pixel_range=(low, high)."
        )
    are_unit = all(0 <= extent.low <= extent.high <= 1 for extent in floats)
    if are_unit and (whole or not floats or max(extent.high for extent in floats) > 1 / 4):  # ordinary pictures
        floats = []
    if not whole + floats:
        return {}
    low, high = _ends(whole + floats)
    # A sensor's own scale, such as 12 bits, holds brighter images than these too. It is taken unless they use little
    # of it, as temperatures do.
    top = max(255, 2 ** int(high).bit_length() - 1)
    if low >= 0 and (high - low >= top / 4 or (top == 255 and not floats)):
        low, high = 0, top
    return {"pixel_range": (low, high if high > low else low + 1), "unit_floats": not floats}


def _ends(extents: list[_Extent]) -> tuple[float, float]:
    """The least and the greatest value, unless stray pixels would leave the rest only a few levels."""
    low, high, inner_low, inner_high = np.array([extent[:4] for extent in extents]).T
    least, most = inner_low.min(), inner_high.max()
    reach = 3 * (most - least) or np.inf
    return (
        float(low.min() if least - low.min() <= reach else least),
        float(high.max() if high.max() - most <= reach else most),
    )


def _extents(listing: Listing, framing: Framing) -> Iterator[_Extent]:
    items = listing.source.fetch(listing.rows)
    with (
        ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool,
        progress.bar("Checking the images' depth", len(listing)) as advance,
    ):
        while block := list(islice(items, 64)):
            yield from filter(None, pool.map(partial(_extent, framing), block))
            advance(len(block))


def _extent(framing: Framing, item: Item) -> _Extent | None:
    deep = deep_values(item.read(), framing.channels)
    if deep is None:
        return None
    values = deep.values[np.isfinite(deep.values)]
    if not values.size:
        return None
    stray = min(3 + values.size // 10_000, values.size // 20)
    ends = [0, values.size - 1, stray, values.size - 1 - stray]
    low, high, inner_low, inner_high = map(float, np.partition(values, ends)[ends])
    is_array = not isinstance(item.content, Path | bytes | Image.Image | Crop)
    return _Extent(low, high, inner_low, inner_high, values.dtype.kind == "f", is_array)
