"""Looking a data set over without training on it."""

import hashlib
from collections import defaultdict
from typing import Any

from tailwise import progress
from tailwise.api import inputs
from tailwise.data import ranges
from tailwise.data.decode import blocks
from tailwise.data.listing import Files
from tailwise.data.walk import unlisted
from tailwise.settings import Framing, Reading


def inspect(data: Any, *, test: Any = None, **reading: Any) -> dict[str, Any]:
    """Each split's class counts and imbalance, and the images that are missing, unreadable, unlisted or repeated.

    Images are duplicates if they have the same pixels once reduced to 32×32, whatever their files.
    """
    listings = inputs.read_whole(data, test, Reading.parse(reading))
    if "all" in listings and "test" in listings:
        listings = {"train": listings.pop("all")} | listings
    first = next(iter(listings.values()))
    inputs.warn_of_names(first.classes, first.classes)
    framing = ranges.fitted(Framing(no_crop=True), first)
    sources = {id(listing.source): listing.source for listing in listings.values()}.values()
    paths = [path for source in sources if isinstance(source, Files) for path in source.paths]
    absent = {str(path) for path in paths if not path.exists()}
    splits, missing, unreadable, copies = {}, [], [], defaultdict(list)
    for split, listing in listings.items():
        counts, labels = dict.fromkeys(listing.classes, 0), (listing.classes[label] for label in listing.labels)
        with progress.bar(f"Reading {split}", len(listing)) as advance:
            for block in blocks(listing.source.fetch(listing.rows), framing):
                for name, pixels, error, label in zip(*block, labels, strict=False):
                    if name in absent:
                        missing.append(name)
                    elif error is not None:
                        unreadable.append({"path": name, "error": error})
                    else:
                        counts[label] += 1
                        copies[hashlib.sha256(pixels).digest()].append({"split": split, "path": name, "label": label})
                advance(len(block.names))
        sizes = [count for count in counts.values() if count]
        splits[split] = {
            "images": sum(sizes),
            "imbalance": max(sizes) / min(sizes) if sizes else None,
            "classes": counts,
        }
    repeated = [group for group in copies.values() if len(group) > 1]
    return {
        "splits": splits,
        "missing": missing,
        "unreadable": unreadable,
        "unlisted": list(map(str, unlisted(paths))),
        "duplicates_across_splits": [group for group in repeated if len({copy["split"] for copy in group}) > 1],
        "duplicates_within_splits": [group for group in repeated if len({copy["split"] for copy in group}) == 1],
    }
