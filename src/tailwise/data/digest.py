"""Telling data sets apart by their content, wherever they are kept."""

import hashlib
import json

from tailwise.common import files, progress
from tailwise.data import fingerprints, ranges
from tailwise.data.listing import Listing
from tailwise.settings import Framing


def digest(listing: Listing) -> str:
    """Of the images, their order, their labels and their groups."""
    groups = None if listing.groups is None else listing.groups[listing.rows].tolist()
    about = [listing.classes, listing.labels.tolist(), groups, _of_images(listing)]
    return hashlib.sha256(json.dumps(about).encode()).hexdigest()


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
            key = fingerprints.of_content(item.content, framing)
            total.update(bytes.fromhex(key.decode()) if key else b"unreadable")
            advance(1)
    if stamp:
        files.write(path, total.digest())
    return total.hexdigest()
