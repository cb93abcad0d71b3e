"""Scoring an export on labelled images, a block at a time."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tailwise.catalogue import copies
from tailwise.catalogue.samples import Samples
from tailwise.data import unreadable
from tailwise.data.examples import Examples
from tailwise.data.images.decode import decode_into, readable
from tailwise.data.listing import Listing
from tailwise.metrics.scores import Scores, in_full
from tailwise.serving.answering import Labels
from tailwise.settings import Framing, Reading


def labels(answers: Callable[[np.ndarray], np.ndarray], framing: Framing, listing: Listing, reading: Reading) -> Labels:
    """`answers` gives the labels of pixels, with -1 for unknown."""
    parts = []
    marks, failures = decode_into(lambda pixels: parts.append(answers(pixels)), listing, framing)
    kept = readable(listing, failures, strict=reading.strict)
    given = Examples.of(np.concatenate(parts), listing.labels, listing.classes).select(kept)
    if not reading.skip_unreadable:
        unreadable.check(listing, given.counts)
    return Labels(Samples.of(listing, given, marks[kept]), given.values(), np.zeros(len(kept), dtype=bool))


def scores(found: Labels, counts: Sequence[int | None], unknown_labels: Mapping[str, int]) -> Scores:
    images = found.images
    return in_full(images.labels, found.given, images.classes, counts, copies.related(images), unknown_labels)
