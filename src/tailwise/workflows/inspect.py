"""`tailwise inspect`: looking a data set over without training on it."""

from typing import Any

import numpy as np

from tailwise.catalogue import copies
from tailwise.catalogue.samples import MARKS, table_of
from tailwise.common import arrays, progress
from tailwise.data import names
from tailwise.data.images import ranges
from tailwise.data.images.decode import blocks
from tailwise.data.images.fingerprints import FINGERPRINT
from tailwise.data.listing import Files
from tailwise.data.readers import read_whole
from tailwise.data.walk import unlisted
from tailwise.settings import Framing, Reading


def inspect(data: Any, *, test: Any = None, **reading: Any) -> dict[str, Any]:
    """Each split's class counts and imbalance, and the images that are missing, unreadable, unlisted or repeated.

    Duplicates include recompressed and resized copies, and near-identical shots. `reading` takes the settings for
    tables, such as `label_column`.

    >>> tailwise.inspect("photos")["splits"]["all"]["classes"]
    {'hat': 12, 'shirt': 25, 'shoes': 16}
    """
    listings = read_whole(data, test, Reading.parse(reading))
    if "all" in listings and "test" in listings:
        listings = {"train": listings.pop("all")} | listings
    first = next(iter(listings.values()))
    names.warn_of(first.classes, first.classes)
    framing = ranges.fitted(Framing(no_crop=True), first)
    sources = {id(listing.source): listing.source for listing in listings.values()}.values()
    paths = [path for source in sources if isinstance(source, Files) for path in source.paths]
    absent = {str(path) for path in paths if not path.exists()}
    splits, missing, unreadable, found, marks = {}, [], [], [], []
    for split, listing in listings.items():
        counts, labels = dict.fromkeys(listing.classes, 0), (listing.classes[label] for label in listing.labels)
        with progress.bar(f"Reading {split}", len(listing)) as advance:
            for block in blocks(listing.source.fetch(listing.rows), framing, identify=True):
                for name, _, error, mark, label in zip(*block, labels, strict=False):
                    if name in absent:
                        missing.append(name)
                    elif error is not None:
                        unreadable.append({"path": name, "error": error})
                    else:
                        counts[label] += 1
                        found.append({"split": split, "path": name, "label": label})
                        marks.append(mark)
                advance(len(block.names))
        sizes = [count for count in counts.values() if count]
        splits[split] = {
            "images": sum(sizes),
            "imbalance": max(sizes) / min(sizes) if sizes else None,
            "classes": counts,
        }
    prints = np.array(marks, FINGERPRINT)
    table = table_of(len(prints), **{name: prints[name] for name in MARKS})
    copied, repeated = (
        [[found[row] for row in rows] for rows in sorted(arrays.rows_by_number(numbers, 2), key=min)]
        for numbers in copies.numbers_of(table)
    )
    return {
        "splits": splits,
        "missing": missing,
        "unreadable": unreadable,
        "unlisted": list(map(str, unlisted(paths))),
        "duplicates_across_splits": [group for group in repeated if len({copy["split"] for copy in group}) > 1],
        "duplicates_within_splits": [group for group in repeated if len({copy["split"] for copy in group}) == 1],
        "conflicting_labels": [group for group in copied if len({copy["label"] for copy in group}) > 1],
    }
