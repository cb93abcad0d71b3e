"""One phase of training. `train` is a first phase, `extend` a later one, and `stream` a series.

The steps, each in a file of its own: resolve (`plan`), read, encode, catalogue, fit, validate, calibrate, record.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from tailwise import memory, report
from tailwise.common import ranks
from tailwise.common.progress import log
from tailwise.store import folder
from tailwise.store.destination import Destination
from tailwise.store.trained import Trained
from tailwise.training import corrections, encoding, fitting, lesson, reading
from tailwise.training.concluding import conclude
from tailwise.training.encoding import Arrival
from tailwise.training.fitting import Fit
from tailwise.training.lesson import Lesson
from tailwise.training.plan import Plan


def train(plan: Plan, data: Any, test: Any, destination: Destination) -> Trained:
    with ranks.in_turn():
        listings = reading.read(data, test, plan.settings)
        plan = plan.with_backbone(destination.begun()).with_range(listings["train"])
        arrival = encoding.encode(listings, plan)
    return reported(learn(plan, arrival, None, destination), destination)


def extend(
    plan: Plan, data: Any, test: Any, parent: Trained, destination: Destination, *, needs_groups: bool
) -> Trained:
    plan = plan.resuming(destination.begun())
    with ranks.in_turn():
        arrival = corrections.read(data, test, plan.adopt(parent), plan)
        if arrival is not None:  # corrections are all about images that the model knows
            plan = replace(plan, settings=plan.settings.model_copy(update={"keep_copies": False}))
        else:
            listings = reading.read(data, test, plan.settings, parent.classes, needs_groups=needs_groups)
            plan = plan.with_range(listings["train"])
            arrival = encoding.encode(listings, plan, parent.classes)
    return reported(learn(plan, arrival, plan.adopt(parent), destination), destination)


def learn(plan: Plan, arrival: Arrival, parent: Trained | None, destination: Destination) -> Trained:
    """Learn what arrives on top of `parent`, which stays as it is, and write the result to `destination`."""
    task = lesson.prepare(plan, arrival, parent)
    plan = replace(plan, hardware=plan.hardware.with_kernels(plan.settings, plan.settings))
    run = {"settings": plan.as_dict(), "data": _digest(plan, task), "parent": parent and folder.fingerprint(parent)}
    if finished := destination.finished(run):
        log.info(f"The run in {destination.path} is finished already.")
        return finished
    checkpoint = destination.checkpoint(run)
    if parent and not (task.is_new & task.catalogue.is_stored).any() and not fitting.relearns(plan, task):
        log.warning("There is no new image to learn from, so the network stays as it is.")
        fit = unchanged(plan, task, parent)
    else:
        fit = fitting.fit(plan, task, checkpoint)
    points = parent.calibration.operating_points if parent else {}
    recalls = {name: point.recall for name, point in points.items() if name in task.catalogue.classes}
    return saved(conclude(plan, task, fit, parent, checkpoint.run, checkpoint.history, recalls), destination)


def _digest(plan: Plan, task: Lesson) -> str:
    if fitting.relearns(plan, task):
        return fitting.in_own_order(task.catalogue).examples().digest()
    return fitting.phase_of(plan, task).data.digest()


def unchanged(plan: Plan, task: Lesson, parent: Trained, renamed: dict[str, str] | None = None) -> Fit:
    """The earlier network, for the classes that remain."""
    assert task.start is not None
    counts = dict.fromkeys(task.start.classes, 0)
    for name, count in zip(parent.classes, parent.calibration.learnt_counts, strict=False):
        if (name := (renamed or {}).get(name, name)) in counts:
            counts[name] += count
    learnt = tuple(counts.values()) if parent.calibration.learnt_counts else ()
    stored = task.catalogue.memory
    stored = stored.select(stored.rows.argsort())
    most = len(stored) if plan.method.keeps_everything else memory.quota(plan.settings, len(stored.classes))
    slots = np.concatenate([stored.rows[rows[:most]] for rows in stored.rows_by_class()])
    return Fit(task.start.network, np.sort(slots), task.start.levels, learnt)


def saved(trained: Trained, destination: Destination) -> Trained:
    if destination.path is None:
        return trained
    ranks.once(folder.write, trained, destination.path)
    return replace(trained, folder=destination.path)


def reported(trained: Trained, destination: Destination) -> Trained:
    if destination.path is not None:
        ranks.once(report.write, destination.path)
    return trained
