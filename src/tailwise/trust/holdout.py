"""Setting images aside for validation. No class ever loses its last training image."""

import zlib

import numpy as np

from tailwise.catalogue import columns, copies
from tailwise.catalogue.samples import HELD_OUT, Samples
from tailwise.common.borrowing import without_warnings
from tailwise.common.progress import log
from tailwise.data.listing import Labelled
from tailwise.settings import Data, Validating
from tailwise.trust import look_alikes


def held_out(samples: Samples, among: np.ndarray, settings: Data, *, by_look: bool) -> np.ndarray:
    """A mask of the rows to set aside for validation, of those `among` that are stored.

    Near-duplicates and groups stay together, and `by_look` so do those whose embeddings look alike.
    """
    adapted, reused = samples["is_adapted"], np.zeros_like(among)
    is_free = among & samples.is_stored & ~samples.is_known_to_adapters
    if adapted.any() and among[adapted].all():  # adapters have just learnt these classes, and made the split
        is_split = np.isin(samples.labels, samples.labels[adapted])
        reused, is_free = is_free & is_split, is_free & ~is_split
    # A group that the model has met stays on its side.
    learnt, aside = (
        samples.in_groups(samples.groups_of(~among & side)) for side in (samples.is_learnt, samples["role"] == HELD_OUT)
    )
    rows = np.flatnonzero(is_free & ~learnt & ~aside)
    held, part = reused | (is_free & aside & ~learnt), samples.select(rows)
    if len(rows):
        if settings.keep_copies:
            pictures = np.arange(len(rows))
        else:
            pictures = look_alikes.clusters(part) if by_look and not part.has_groups.any() else copies.alike(part.table)
        groups = columns.mapped(lambda own: "\x1f".join(sorted(own)), part["groups"])
        held[rows] = choose(part.examples(), pictures, groups, settings)
        if not held.any():
            log.warning("There are too few images or groups to hold any out for validation.")
    kept = np.bincount(samples.labels[samples.is_learnt & ~held], minlength=len(samples.classes))
    return held & (kept[samples.labels] > 0)  # no class loses its last image


def choose(data: Labelled, pictures: np.ndarray, groups: np.ndarray, settings: Validating) -> np.ndarray:
    """A mask that keeps together the copies of one of the `pictures`, and the images of one of the `groups`."""
    firsts = np.unique(pictures, return_index=True)[1]
    if any(groups):
        merged = {picture: group for picture, group in zip(pictures, groups, strict=True) if group}
        names = np.array(
            [group or merged.get(picture) or f"\n{picture}" for picture, group in zip(pictures, groups, strict=True)]
        )
        held = by_group(data, names, settings.validation, settings.seed)
        # A picture in two groups may have been parted all the same. Then its copies are all learnt.
        return held & ~np.isin(pictures, pictures[~held])
    held = np.zeros(len(data), dtype=bool)
    held[np.sort(firsts)] = by_image(
        data.select(np.sort(firsts)),
        settings.validation,
        settings.seed,
        np.bincount(pictures)[pictures[np.sort(firsts)]],
    )
    held = held[firsts][pictures]
    for rows in data.rows_by_class():
        if len(rows) and held[rows].all():
            held[pictures == pictures[rows[0]]] = False
    return held


def by_image(data: Labelled, fraction: float, seed: int, sizes: np.ndarray | None = None) -> np.ndarray:
    """A mask of `fraction` of each class. With `sizes`, each row stands for so many images.

    A class's draw depends on its name and not on the other classes, so it is the same whether the classes
    arrive together or phase by phase.
    """
    held = np.zeros(len(data), dtype=bool)
    for name, rows in zip(data.classes, data.rows_by_class(), strict=True):
        rng = np.random.default_rng([seed, zlib.crc32(name.encode(errors="replace"))])
        order = rng.permutation(rows)
        own = np.ones(len(order)) if sizes is None else sizes[order]
        wanted = round(fraction * own.sum())
        chosen, taken = [], 0.0
        for row, size in zip(order, own, strict=True):
            if taken + size / 2 < wanted:  # a set that is too large is passed over
                chosen.append(row)
                taken += size
        if wanted and not chosen:
            chosen = [order[own.argmin()]]
        held[chosen[: max(0, len(rows) - 1)]] = True
    return held


def by_group(data: Labelled, groups: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """A mask of whole groups: the stratified fold that can score the most classes, and then the nearest in size."""
    from sklearn.model_selection import StratifiedGroupKFold

    folds = min(max(2, round(1 / fraction)), 20, len(set(groups)), int(data.counts.max()))
    if folds < 2:
        return np.zeros(len(data), dtype=bool)
    with without_warnings():  # of classes with fewer images than there are folds
        splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=seed % 2**32)
        candidates = [np.isin(groups, groups[rows]) for _, rows in splitter.split(groups, data.labels, groups)]
    for held in candidates:
        for rows in data.rows_by_class():
            if len(rows) and held[rows].all():
                held[groups == groups[rows[0]]] = False
    return max(candidates, key=lambda held: (len(set(data.labels[held])), -abs(held.mean() - fraction)))
