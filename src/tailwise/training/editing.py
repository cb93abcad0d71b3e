"""Renaming, merging and dropping classes, and forgetting images: change the catalogue, then fit the head again."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tailwise.audit import copies
from tailwise.common.errors import TailwiseError, some, unknown
from tailwise.common.progress import log
from tailwise.data import names
from tailwise.data.catalogue import IN_CONFLICT, LEARNT, Catalogue, blank_entries
from tailwise.data.decode import blocks
from tailwise.data.fingerprints import FINGERPRINT
from tailwise.data.listing import Item
from tailwise.data.readers import unlabelled
from tailwise.engine.checkpoint import Checkpoint
from tailwise.engine.loop import Loop
from tailwise.methods.rebalance import retuned
from tailwise.settings import Framing, Reading
from tailwise.store import folder
from tailwise.store.trained import Trained
from tailwise.training import corrections, fitting, lesson, phase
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
) -> Trained:
    if not (rename or drop or forget_groups) and forget is None:
        raise TailwiseError("There is nothing to edit. Pass --rename, --drop, --forget or --forget-group.")
    old, dropped = parent.catalogue, {names.one_of(parent.classes, name) for name in drop}
    renamed = _renamed(rename, parent.classes, dropped)
    is_gone = np.isin(old.entries["label"], list(dropped)) | _of_groups(old, forget_groups)
    if forget is not None:
        is_gone |= _of_images(old, forget, parent.network.architecture)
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
    recalls: dict[str, float] = {}
    for name, point in parent.calibration.operating_points.items():
        if (name := renamed.get(name, name)) in catalogue.classes:
            recalls[name] = max(point.recall, recalls.get(name, 0))
    # With no start, the validation is that of a model trained once on what is left.
    once = lesson.with_scored(replace(task, start=None, number=parent.phases), {})
    if not fitting.has_every_class(catalogue):
        plan = replace(plan, settings=plan.settings.model_copy(update={"refit": False}))
    points = {renamed.get(name, name): point for name, point in parent.calibration.operating_points.items()}
    kept = parent.calibration.model_copy(update={"operating_points": points}) if only_names_change else None
    trained = conclude(plan, once, fit, parent, run, checkpoint.history, recalls, kept)
    trained.records.metrics["settings"] = run["settings"]
    return replace(trained, arrivals=task.start.arrivals)


def _renamed(rename: Iterable[tuple[str, str]], classes: Sequence[str], dropped: set[str]) -> dict[str, str]:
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
    names.warn_of(final, list(result.values()))
    return result


def _of_groups(catalogue: Catalogue, groups: Sequence[str]) -> np.ndarray:
    known = set(catalogue.memberships()[1])
    for group in groups:
        if not known:
            raise TailwiseError(
                "The model records no groups: it was trained without --group-column, or in format 1. Use --forget."
            )
        if group not in known:
            raise unknown("group", group, sorted(known))
    members = catalogue.in_groups(groups)
    return members | copies.among(catalogue.entries, catalogue.entries[members]) if groups else members


def _of_images(catalogue: Catalogue, images: Any, framing: Framing) -> np.ndarray:
    """By their content, copies included. An image that is gone may be named as the catalogue names it."""
    rows = {name: row for row, name in enumerate(catalogue.entries["name"]) if name}
    given, named, pixels = [], [], set()
    items: list[Item] = []
    for part in images if isinstance(images, list) else [images]:
        table = corrections.of_names(part)
        paths = list(filter(None, table.columns[table.flagged("--forget", "path")])) if table else []
        if paths and all(path in rows for path in paths):
            named += [rows[path] for path in paths]
        else:
            items += unlabelled.items(part, Reading())
    for block in blocks(items, framing, identify=True):
        for name, values, error, mark in zip(*block, strict=True):
            row = rows.get(Path(name).as_posix())
            if error is None:
                if row is not None and catalogue.entries["pixels"][row] != mark["pixels"]:
                    raise TailwiseError(
                        f"The file {name} is another image than the model knows by that name. For the file, give its "
                        "full path; for the model's, run this from another folder."
                    )
                given.append(mark)
                pixels.add(hash(values.tobytes()))
            elif row is not None:
                named.append(row)
            else:
                raise TailwiseError(
                    f"Cannot read {name or 'an image'}: {error}. The model knows no image of that name."
                )
    marks = blank_entries([""] * len(given))
    for field in FINGERPRINT.names or ():
        marks[field] = np.array(given, FINGERPRINT)[field]
    marks = np.concatenate([marks, catalogue.entries[named]])
    nameless = int((catalogue.entries["content"] == b"").sum())
    if strangers := int((~copies.among(marks, catalogue.entries)).sum()):
        if nameless:
            raise TailwiseError(
                f"{strangers:,} of those images cannot be found: {nameless:,} of the model's date from format 1, which "
                "recorded no hashes. Drop their class, or train anew without them."
            )
        if strangers == len(marks):
            raise TailwiseError("The model has learnt none of those images, so there is nothing to forget.")
        log.warning(f"The model has never seen {strangers:,} of the {len(marks):,} images to forget.")
    is_gone = copies.among(catalogue.entries, marks)
    if nameless:
        log.warning(f"{nameless:,} of the model's images date from format 1, and copies among those may be missed.")
        rest = np.flatnonzero((catalogue.entries["content"] == b"") & catalogue.is_stored)
        is_gone[rest] |= np.array(
            [hash(kept.tobytes()) in pixels for kept in catalogue.select(rest).examples().values()], bool
        )
    log.info(
        f"Forgetting {is_gone.sum():,} images, copies included: {some(catalogue.entries['name'][is_gone].tolist(), 3)}."
    )
    return is_gone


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
