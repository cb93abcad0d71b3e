"""Telling data sets apart by their content, wherever they are kept."""

import hashlib
import json
from pathlib import Path
from typing import Any

from tailwise.common import files, progress
from tailwise.data.images import fingerprints, ranges
from tailwise.data.images.crops import Crop
from tailwise.data.images.depth import Unreadable
from tailwise.data.images.pictures import to_pixels
from tailwise.data.listing import Boxes, Listing
from tailwise.settings import Framing


def digest(listing: Listing) -> str:
    """Of the images, their order, their labels and their groups."""
    groups = None if listing.groups is None else listing.groups[listing.rows].tolist()
    about = [listing.classes, listing.labels.tolist(), groups, _of_images(listing)]
    about += [listing.source.shares[listing.rows].tolist()] if isinstance(listing.source, Boxes) else []
    return hashlib.sha256(json.dumps(about).encode()).hexdigest()


def _of_image(content: Any, framing: Framing) -> bytes | None:
    try:
        is_file = isinstance(content, Path | bytes | Crop)
        return fingerprints.of_file(content if is_file else to_pixels(content, framing).tobytes())
    except Unreadable:
        return None


def _of_images(listing: Listing) -> str:
    """Reading them all is slow, so the result is kept for as long as their files stay as they are."""
    stamp = listing.source.stamp()
    path = files.cache_folder() / "digests" / hashlib.sha256(str(stamp).encode() + listing.rows.tobytes()).hexdigest()
    if stamp and path.exists():
        return path.read_bytes().hex()
    total, framing = hashlib.sha256(), Framing(no_crop=True)
    if not stamp:  # images in memory are known by their pixels
        framing = ranges.fitted(framing, listing)
    with progress.bar("Reading images", len(listing)) as advance:
        for item in listing.source.fetch(listing.rows):
            key = _of_image(item.read(), framing)
            total.update(bytes.fromhex(key.decode()) if key else b"unreadable")
            advance(1)
    if stamp:
        files.write(path, total.digest())
    return total.hexdigest()
