"""The few real images that a model on a fixed encoder keeps, since no embedding can show what 8 bits do to an image."""

import numpy as np

from tailwise import memory
from tailwise.data.decode import blocks
from tailwise.store.trained import Trained
from tailwise.training.lesson import Lesson
from tailwise.training.plan import Plan

MOST = 32


def chosen(plan: Plan, lesson: Lesson, parent: Trained | None) -> dict[bytes, np.ndarray]:
    """From those that the `parent` kept and those that have just come. The classes take turns, the rarest first."""
    catalogue = lesson.catalogue
    if plan.encoder is None or not memory.quota(plan.settings, len(catalogue.classes)):
        return {}
    at_hand = dict(parent.samples) if parent else {}
    arrived = [part.catalogue.entries["pixels"] for part in lesson.originals]
    is_there = np.isin(catalogue.entries["pixels"], np.concatenate([np.array(list(at_hand), "S16"), *arrived]))
    offered = catalogue.select(catalogue.is_learnt & is_there)
    offered = offered.select(np.argsort(offered.entries["pixels"], kind="stable"))
    wanted = offered.entries["pixels"][memory.in_turns(offered.labels, catalogue.counts)[:MOST]]
    for part, listing in lesson.originals:
        entries = part.entries[np.isin(part.entries["pixels"], [key for key in wanted if key not in at_hand])]
        for block in blocks(listing.source.fetch(listing.rows[entries["slot"]]), plan.settings, identify=True):
            at_hand.update(zip(block.fingerprints["pixels"].tolist(), block.pixels.copy(), strict=True))
    return {key: at_hand[key] for key in sorted(wanted.tolist()) if key in at_hand}
