"""Step 4: entering the images that arrive in the catalogue. Each picture is learnt once, under one label."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from tailwise.common.progress import log
from tailwise.data import copies
from tailwise.data.catalogue import GROUPS_JOIN, IN_CONFLICT, Catalogue
from tailwise.data.examples import Embeddings
from tailwise.evaluation.answers import Scored

_IDENTITY = ("content", "pixels", "sketch", "colour", "name", "group")


def enter(
    new: Catalogue, old: Catalogue | None, phase: int, *, keep_copies: bool = False
) -> tuple[Catalogue, np.ndarray]:
    """The catalogue with both, and a mask of the rows that are to be learnt now."""
    new = new.marked(slice(None), phase=phase)
    if old is not None and not keep_copies:
        old = _recognised(old, new)
    both = new if old is None else old.joined(new)
    entries, first = both.entries.copy(), len(both) - len(new)
    is_kept, is_new = np.ones(len(both), dtype=bool), np.arange(len(both)) >= first
    if not keep_copies:
        _settle(entries, first, is_kept, isinstance(both.store, Embeddings))
    entries, is_new = entries[is_kept], is_new[is_kept]
    _make_names_unique(entries)
    whole = replace(both, entries=entries)
    kept = whole.without_empty_classes()
    return kept, (is_new & whole.is_learnt)[
        np.isin(entries["label"], kept.classes) | (entries["status"] == IN_CONFLICT)
    ]


def _settle(entries: np.ndarray, first: int, is_kept: np.ndarray, refill: bool) -> None:
    """Decide, for each picture that occurs more than once, which rows stay. Those from `first` on have just come."""
    numbers, pictures = copies.same(entries), dict[int, list[int]]()
    for row in np.flatnonzero(np.bincount(numbers)[numbers] > 1).tolist():
        pictures.setdefault(numbers[row], []).append(row)
    repeated, known, corrected, conflicts = 0, 0, [], []
    for rows in pictures.values():
        earlier, arrived = [row for row in rows if row < first], [row for row in rows if row >= first]
        by_label = {entries["label"][row]: row for row in reversed(arrived)}
        settled = [row for row in earlier if entries["status"][row] != IN_CONFLICT]
        if not arrived:
            continue
        is_kept[rows], repeated = False, repeated + len(arrived) - len(by_label)
        groups = {group for text in entries["group"][rows] for group in text.split(GROUPS_JOIN)}
        entries["group"][rows] = GROUPS_JOIN.join(sorted(groups - {""}))
        for mark in ("adapted", "sampled"):
            entries[mark][rows] = entries[mark][rows].any()
        if len(by_label) > 1:  # what was known stays, and the rest waits for a correction
            waiting = [row for label, row in by_label.items() if label not in entries["label"][settled]]
            is_kept[settled + waiting], entries["status"][waiting] = True, IN_CONFLICT
            conflicts.append(
                " and ".join(f"{entries['name'][row]} ({label})" for label, row in sorted(by_label.items()))
            )
        elif same := [row for row in settled if entries["label"][row] in by_label]:
            is_kept[same], known = True, known + 1
            if refill and entries["slot"][same[0]] < 0:  # the memory had no room for it, and now it is at hand
                entries["slot"][same[0]] = entries["slot"][arrived[0]]
        else:
            is_kept[arrived[0]] = True
            if earlier:
                corrected.append(f"{entries['name'][earlier[0]]} to {entries['label'][arrived[0]]}")
    if repeated:
        log.info(f"{repeated:,} images are exact copies of others, and are learnt once.")
    if known:
        log.info(f"The model knows {known:,} of the images already, and does not count them again.")
    if corrected:
        log.info(f"Correcting the labels of {len(corrected):,} known images, such as {corrected[0]}.")
    if conflicts:
        log.warning(
            f"{len(conflicts):,} images come under two labels, such as {conflicts[0]}. Those labels are not learnt; "
            "`tailwise review` lists them."
        )


def _make_names_unique(entries: np.ndarray) -> None:
    """So that a row of a review names one image."""
    taken: dict[str, int] = {}
    for row, name in enumerate(entries["name"].tolist()):
        unique = name
        while name and unique in taken:
            taken[name] += 1
            unique = f"{name} ({taken[name]})"
        taken.setdefault(unique, 1)
        entries["name"][row] = unique


def _recognised(old: Catalogue, new: Catalogue) -> Catalogue:
    """Rows from format 1 have no hash. Those whose embedding comes again take on the image's hash and name."""
    is_nameless = old.entries["content"] == b""
    if not is_nameless.any() or old.store.stores is new.store.stores:
        return old
    rows = np.flatnonzero(is_nameless & old.is_stored)
    if isinstance(old.store, Embeddings) and len(rows) and len(new):
        theirs = torch.from_numpy(old.select(rows).examples().values())
        centre, entries = theirs.mean(0), old.entries.copy()
        theirs, examples = F.normalize(theirs - centre), new.examples()
        for start in range(0, len(new), 512):
            ours = F.normalize(torch.from_numpy(examples.values(slice(start, start + 512))) - centre)
            cosines, nearest = (ours @ theirs.T).max(1)
            found = np.flatnonzero(cosines.numpy() > 0.9995)  # bf16 rounds less than this
            for field in _IDENTITY:
                entries[field][rows[nearest.numpy()[found]]] = new.entries[field][start + found]
        old, is_nameless = replace(old, entries=entries), is_nameless & ~old.is_stored
    if is_nameless.any() and not set(new.classes).isdisjoint(old.entries["label"][is_nameless]):
        log.warning(
            f"{is_nameless.sum():,} of the model's images date from format 1, which recorded no hashes. If the new "
            "data has them again, they count twice."
        )
    return old


def are_learnt(images: Catalogue, catalogue: Catalogue) -> np.ndarray:
    """A mask of the `images` that the model has learnt, or a copy of."""
    entries, learnt = images.entries, catalogue.entries[catalogue.is_learnt]
    numbers = copies.alike(np.concatenate([entries, learnt]))
    labelled = set(zip(numbers[len(entries) :].tolist(), learnt["label"], strict=True))
    # A near copy under another label may be the same scene with the one detail that matters.
    is_near = np.array([pair in labelled for pair in zip(numbers.tolist(), entries["label"], strict=False)], dtype=bool)
    return is_near | copies.among(entries, learnt, roughly=False)


def unlearnt(scored: Scored, catalogue: Catalogue, split: str) -> Scored:
    """Without the images that the model has learnt, which would flatter it."""
    is_learnt = are_learnt(scored.images, catalogue)
    if count := int(is_learnt.sum()):
        first = scored.images.entries["name"][is_learnt][0]
        log.warning(
            f"Not scoring {count:,} of {len(is_learnt):,} {split} images: the model has learnt them, such as {first}."
        )
    return replace(scored.select(~is_learnt), already_learnt=count)
