"""Scoring an export on labelled images, a block at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tailwise.catalogue import copies
from tailwise.catalogue.samples import Samples
from tailwise.data import unreadable
from tailwise.data.examples import Examples
from tailwise.data.images.decode import decode_into, readable
from tailwise.data.listing import Listing
from tailwise.metrics import tags
from tailwise.metrics.scores import in_full
from tailwise.serving.answering import Labels
from tailwise.settings import Framing, Reading


def labels(
    answers: Callable[[np.ndarray], tuple[np.ndarray, ...]], framing: Framing, listing: Listing, reading: Reading
) -> Labels:
    """`answers` gives the labels of pixels, with -1 for unknown, or else the fields of a `Given`."""
    parts = []
    marks, failures = decode_into(lambda pixels: parts.append(answers(pixels)), listing, framing)
    kept = readable(listing, failures, strict=reading.strict)
    read, given = Examples.of(listing.labels, listing.labels, listing.classes).select(kept), zip(*parts, strict=True)
    if not reading.skip_unreadable:
        unreadable.check(listing, read.counts)
    first, *others = (np.concatenate(column)[kept] for column in given)
    return Labels(
        Samples.of(listing, read, marks[kept]),
        tags.Given(first, *others) if others else first,
        np.zeros(len(kept), bool),
    )


def scores(found: Labels, classes: Sequence[str], counts: Sequence[int | None], others: Mapping[str, int]) -> Any:
    return in_full(found.images.labels, found.given, classes, counts, copies.related(found.images), others)


def of_tags(found: Labels, classes: Sequence[str], counts: Sequence[int | None], others: Mapping[str, int]) -> Any:
    states = replace(found.images, classes=tuple(classes)).states
    return tags.scores(states, found.given, classes, counts, copies.related(found.images), others)
