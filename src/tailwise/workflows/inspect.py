"""`tailwise inspect`: looking a data set over without training on it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tailwise.catalogue import copies
from tailwise.catalogue.samples import MARKS, table_of
from tailwise.common import arrays, progress
from tailwise.common.errors import TailwiseError
from tailwise.data import names
from tailwise.data.images import crops, ranges
from tailwise.data.images.decode import blocks
from tailwise.data.images.fingerprints import FINGERPRINT
from tailwise.data.listing import Listing, files_of
from tailwise.data.readers import read_all
from tailwise.data.readers.tables import unlisted
from tailwise.data.tags import YES, joined
from tailwise.settings import Framing, Reading


def inspect(data: Any, *, test: Any = None, **reading: Any) -> dict[str, Any]:
    """Each split's class counts and imbalance, and the images that are missing, unreadable, unused or repeated.

    Duplicates include recompressed and resized copies, and near-identical shots. `reading` takes the settings for
    tables, such as `label_column`.

    >>> tailwise.inspect("photos")["splits"]["all"]["classes"]
    {'hat': 12, 'shirt': 25, 'shoes': 16}
    """
    framing = Framing.parse({"no_crop": True, "channels": reading.pop("channels", ())})
    read = read_all(data, test, options := Reading.parse(reading))
    listings = dict(read.splits)
    if "all" in listings and "test" in listings:
        listings = {"train": listings.pop("all")} | listings
    first = next(iter(listings.values()))
    names.warn_of(list(first.label_sizes), list(first.label_sizes))
    framing = ranges.fitted(framing, first)
    sources = {id(files): files for listing in listings.values() if (files := files_of(listing.source))}.values()
    paths, shelf = [path for files in sources for path in files.paths], next((files.shelf for files in sources), None)
    absent = {str(path) for files in sources for path in files.paths if not files.shelf.has(path)}
    splits, missing, unreadable, found, marks, boxes = {}, [], [], [], [], []
    for split, listing in listings.items():
        is_read, labels = [], _labels(listing)
        with progress.bar(f"Reading {split}", len(listing)) as advance:
            for block in blocks(listing.source.fetch(listing.rows), framing, identify=True):
                for name, _, error, mark, box, label in zip(*block, labels, strict=False):
                    is_read.append(error is None)
                    if name in absent:
                        missing.append(name)
                    elif error is not None:
                        unreadable.append({"path": name, "error": error})
                    else:
                        found.append({"split": split, "path": crops.named(name, box), "label": label})
                        boxes.append(box or crops.WHOLE_IMAGE)
                        marks.append(mark)
                advance(len(block.names))
        counts = listing.select(np.array(is_read)).label_sizes
        sizes = [count for count in counts.values() if count]
        splits[split] = {
            "images": sum(is_read),
            "imbalance": max(sizes) / min(sizes) if sizes else None,
            "classes": counts,
        }
    if options.strict and (missing or unreadable):
        raise TailwiseError(
            f"{len(missing) + len(unreadable):,} images cannot be read. Without --strict, they are listed."
        )
    prints = np.array(marks, FINGERPRINT)
    table = table_of(
        len(prints), **{name: prints[name] for name in MARKS}, box=np.array(boxes, np.float32).reshape(-1, 4)
    )
    copied, repeated = (
        [[found[row] for row in rows] for rows in sorted(arrays.rows_by_number(numbers, 2), key=min)]
        for numbers in copies.numbers_of(table)
    )
    return {
        "splits": splits,
        "missing": list(dict.fromkeys(missing)),
        "unreadable": unreadable,
        "unlisted": list(map(str, unlisted(paths, shelf))) if shelf else [],
        "unused": list(map(str, read.unused)),
        "duplicates_across_splits": [group for group in repeated if len({copy["split"] for copy in group}) > 1],
        "duplicates_within_splits": [group for group in repeated if len({copy["split"] for copy in group}) == 1],
        "conflicting_labels": [group for group in copied if len({copy["label"] for copy in group}) > 1],
    }


def _labels(listing: Listing) -> Iterator[str]:
    if (tags := listing.tags) is None:
        return (listing.classes[label] for label in listing.labels)
    return (joined(tags.names, row == YES) for row in tags.states[listing.rows])
