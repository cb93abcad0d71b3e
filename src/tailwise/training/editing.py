"""Renaming, merging and dropping classes, and forgetting images: change the catalogue, then fit the head again."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tailwise.common.errors import TailwiseError, some
from tailwise.common.progress import log
from tailwise.data import cache, copies, names, typos
from tailwise.data.catalogue import IN_CONFLICT, LEARNT, Catalogue
from tailwise.engine.checkpoint import Checkpoint
from tailwise.engine.loop import Loop
from tailwise.methods.rebalance import retuned
from tailwise.store import folder
from tailwise.store.trained import Trained
from tailwise.training import fitting, forgetting, lesson, phase
from tailwise.training.concluding import conclude
from tailwise.training.lesson import Lesson, Start
from tailwise.training.plan import Plan


def edit(
    parent: Trained,
    plan: Plan,
    rename: Sequence[tuple[str, str]],
    drop: Sequence[str],
    forget: Any,
    forget_groups: Sequence[str],
    allowed: Sequence[str],
) -> Trained:
    """`allowed` are new names that the user vouches for."""
    if not (rename or drop or forget_groups) and forget is None:
        raise TailwiseError("There is nothing to edit. Pass --rename, --drop, --forget or --forget-group.")
    old, dropped = parent.catalogue, {names.one_of(parent.classes, name) for name in drop}
    renamed = _renamed(rename, parent.classes, dropped, allowed)
    is_forgotten, marks = (False, old.entries[:0]) if forget is None else forgetting.of_images(parent, forget)
    is_forgotten |= forgetting.of_groups(old, forget_groups)
    is_gone = np.isin(old.entries["label"], list(dropped)) | is_forgotten
    catalogue = _with_conflicts_settled(old.select(~is_gone).renamed(renamed)).without_empty_classes()
    if len(catalogue.classes) < 2:
        raise TailwiseError(f"That would leave {len(catalogue.classes)} class(es), and a classifier needs two or more.")
    if emptied := [c for c in parent.classes if c not in dropped and renamed.get(c, c) not in catalogue.classes]:
        log.warning(f"No image is left of {some(emptied)}, so the model no longer has those classes.")

    task = Lesson(catalogue, np.zeros(len(catalogue), dtype=bool), Start.of(parent, catalogue.classes, renamed))
    assert task.start is not None
    is_merged = len(catalogue.classes) < len(parent.classes) - len(dropped) - len(emptied)
    only_names_change = not is_gone.any() and not is_merged
    run = {"settings": plan.as_dict(), "data": catalogue.memory.digest(), "parent": folder.fingerprint(parent)}
    checkpoint = Checkpoint(None, run)
    if fitting.has_every_class(catalogue) and not only_names_change:
        fit = fitting.fit_head(plan, catalogue, checkpoint=checkpoint)
    else:
        fit = phase.unchanged(plan, task, parent, renamed)
        if is_merged:
            Loop(plan.hardware, (plan.settings.seed,), checkpoint, None, lambda network: {}).run(
                retuned(fit.network, catalogue.memory, plan.settings)
            )
            fit = replace(fit, learnt_counts=())
    if (is_gone & (old.entries["adapted"] if fitting.has_every_class(catalogue) else old.is_learnt)).any():
        log.warning(
            "The network's weights have learnt from the images that were removed, and cannot unlearn them. To be "
            "rid of that too, train anew without them."
        )
    # With no start, the validation is that of a model trained once on what is left.
    once = lesson.with_scored(replace(task, start=None, number=parent.phases), {})
    if not fitting.has_every_class(catalogue):
        plan = replace(plan, settings=plan.settings.model_copy(update={"refit": False}))
    earlier = parent.calibration.renamed(renamed, dropped)
    trained = conclude(
        plan, once, fit, replace(parent, calibration=earlier), run, checkpoint.history, is_same=only_names_change
    )
    trained.records.metrics["settings"] = run["settings"]
    if len(marks := np.concatenate([marks, old.entries[is_forgotten]])):
        cache.forget(marks["content"].tolist(), marks["pixels"].tolist())
    return replace(trained, arrivals=task.start.arrivals)


def _renamed(
    rename: Iterable[tuple[str, str]], classes: Sequence[str], dropped: set[str], allowed: Sequence[str]
) -> dict[str, str]:
    """All renamings apply at once, so two classes can swap their names."""
    result: dict[str, str] = {}
    for name, given in rename:
        name, new = names.one_of(classes, name), names.clean(given).strip()
        if not new:
            raise TailwiseError(f"The new name for {name!r} is empty.")
        if name in dropped or result.setdefault(name, new) != new:
            raise TailwiseError(
                f"The class {name!r} is to be renamed, and also dropped or named otherwise. Choose one."
            )
    final = list(dict.fromkeys(result.get(name, name) for name in classes if name not in dropped))
    typos.check_names(dict.fromkeys(result.values(), 0), set(classes) - dropped - result.keys(), allowed)
    names.warn_of(final, list(result.values()))
    return result


def _with_conflicts_settled(catalogue: Catalogue) -> Catalogue:
    """A picture whose labels no longer differ, after a merge or a drop, is learnt like any other."""
    entries, numbers = catalogue.entries.copy(), copies.same(catalogue.entries)
    is_kept = np.ones(len(entries), dtype=bool)
    for number in np.unique(numbers[entries["status"] == IN_CONFLICT]):
        rows = np.flatnonzero(numbers == number)
        if len(set(entries["label"][rows])) == 1 and entries["label"][rows[0]] in catalogue.classes:
            is_kept[rows[1:]] = False
            if entries["status"][rows[0]] == IN_CONFLICT:
                entries["status"][rows[0]] = LEARNT
    return replace(catalogue, entries=entries[is_kept])
