"""Scoring an export on labelled images, a block at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tailwise.data import copies, unreadable
from tailwise.data.decode import Loaded, decode_into, readable
from tailwise.data.examples import Examples
from tailwise.data.readers import for_scoring, matched
from tailwise.metrics.scores import Scores, in_full
from tailwise.settings import Framing, Reading


def scores(
    answers: Callable[[np.ndarray], np.ndarray],
    classes: Sequence[str],
    counts: Sequence[int | None],
    framing: Framing,
    data: Any,
    reading: Reading,
) -> Scores:
    """`answers` gives the labels of pixels, with -1 for unknown."""
    listing, others = matched(for_scoring(data, reading, classes, needs_groups=True), classes, reading)
    parts = []
    marks, failures = decode_into(lambda pixels: parts.append(answers(pixels)), listing, framing)
    kept = readable(listing, failures, strict=reading.strict)
    given = Examples.of(np.concatenate(parts), listing.labels, classes).select(kept)
    if not reading.skip_unreadable:
        unreadable.check(listing, given.counts)
    clusters = copies.related(Loaded.of(listing, given, marks[kept]).catalogue)
    return in_full(given.labels, given.values(), classes, counts, clusters, others)
