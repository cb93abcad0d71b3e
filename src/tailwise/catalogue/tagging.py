"""Entering images that may have several labels. What arrives adds to what is known of an image, label by label.

A sample's "former_labels" are here the labels on which it has been corrected. Data that says otherwise is stale.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tailwise.catalogue import copies, entering
from tailwise.catalogue.columns import NO_NAMES
from tailwise.catalogue.decisions import Decisions
from tailwise.catalogue.samples import Samples
from tailwise.common import arrays
from tailwise.common.errors import some
from tailwise.common.progress import log
from tailwise.data.tags import NO, UNASKED, YES, Tags


class Entered(NamedTuple):
    samples: Samples
    added: int  # images
    changed: int  # known images that have got another answer, or one more


def with_all_labels(samples: Samples) -> Samples:
    """Test images may have been asked about labels that the model is still to learn."""
    return replace(
        samples, classes=tuple(dict.fromkeys([*samples.classes, *sorted(NO_NAMES.union(*set(samples["asked"])))]))
    )


def renamed(samples: Samples, names: dict[str, str | None]) -> Samples:
    """A label that becomes None is dropped. Its images stay, for their other labels."""
    kept = {old: new for old, new in names.items() if new}
    return samples.renamed(kept).with_states(*Tags(samples.classes, samples.states).renamed(names))


def heeded(arriving: Samples, decisions: Decisions) -> tuple[Samples, Samples]:
    """Under today's names, and without dropped labels or forgotten images. Those images come second."""
    is_forgotten = decisions.are_forgotten(arriving)
    meanings = {name: decisions.todays(name) for name in arriving.classes}
    passed = [f"{is_forgotten.sum():,} images that you had it forget"] * bool(is_forgotten.any())
    passed += [f"the label {name!r}, which you dropped" for name, meaning in meanings.items() if meaning.is_dropped]
    if passed:
        log.warning(f"Passing over {some(passed)}. To take the data as it comes, pass --relearn.")
    names = {name: None if meaning.is_dropped else meaning.name for name, meaning in meanings.items()}
    return renamed(arriving.select(~is_forgotten), names), arriving.select(is_forgotten)


def enter(new: Samples, old: Samples | None, phase: int, *, overrides: bool = False) -> Entered:
    """Each picture is kept once. Unless the new data `overrides` them, earlier corrections stay."""
    both = new.marked(phase=phase) if old is None else old.with_files_of(new).joined(new.marked(phase=phase))
    first, states, is_kept = len(both) - len(new), both.states.copy(), np.ones(len(both), dtype=bool)
    own = {name: np.array(both[name]) for name in ("former_labels", "groups", "is_confirmed", "slot")}
    classes, changed, stale, disputed = np.array(both.classes, dtype=object), 0, 0, 0
    for rows in arrays.rows_by_number(copies.same(both.table), 2):
        kept, arrived = rows[0], rows[rows >= first]
        is_kept[rows[1:]] = False
        yes, no = ((states[arrived] == kind).any(0) for kind in (YES, NO))
        said, disputed = np.where(yes == no, UNASKED, np.where(yes, YES, NO)), disputed + (yes & no).any()
        before = states[kept] if kept < first else np.full_like(said, UNASKED)
        is_other = (said != UNASKED) & (before != UNASKED) & (said != before)
        is_stale = is_other & np.isin(classes, list(own["former_labels"][kept])) & (not overrides)
        after = np.where((said == UNASKED) | is_stale, before, said)
        stale, changed = stale + is_stale.any(), changed + (kept < first and (after != before).any())
        own["former_labels"][kept] = own["former_labels"][kept] | set(classes[is_other])
        own["is_confirmed"][kept] = own["is_confirmed"][rows].any() or (is_other & ~is_stale).any()
        own["groups"][kept], states[kept] = NO_NAMES.union(*own["groups"][rows]), after
        own["slot"][kept] = own["slot"][kept] if own["slot"][kept] >= 0 else own["slot"][rows].max()
    if stale:
        log.warning(f"Passing over labels of {stale:,} images that you have corrected. To take them, pass --relearn.")
    if disputed:
        log.warning(f"Copies of {disputed:,} images disagree about a label, which is not learnt from them.")
    if changed:
        log.info(f"Changing or adding labels of {changed:,} known images.")
    merged = replace(both, table=both.table.with_(**own)).with_states(both.classes, states).select(is_kept)
    merged = copies.numbered(merged.marked(name=entering.unique(merged["name"])))
    return Entered(merged, int(is_kept[first:].sum()), int(changed))
