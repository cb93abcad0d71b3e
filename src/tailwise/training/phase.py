"""One phase of training. `train` is a first phase, `extend` a later one, and `stream` a series.

The steps, each in a file of its own: resolve, read, encode, catalogue, fit, validate, calibrate, record. The recipes
`auto` and `adapt` choose and adapt before they encode.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tailwise import memory, report
from tailwise.common import ranks
from tailwise.common.progress import log
from tailwise.data import typos
from tailwise.store import folder
from tailwise.store.destination import Destination
from tailwise.store.trained import Trained
from tailwise.training import (
    adapting,
    calibrating,
    choosing,
    corrections,
    encoding,
    fitting,
    heads,
    lesson,
    preparing,
    reading,
)
from tailwise.training.adapting import Adapted
from tailwise.training.choosing import Request
from tailwise.training.concluding import conclude
from tailwise.training.encoding import Arrival
from tailwise.training.fitting import Fit
from tailwise.training.lesson import Lesson
from tailwise.training.plan import Plan


def train(asked: Plan | Request, data: Any, test: Any, destination: Destination, allowed: Sequence[str]) -> Trained:
    with ranks.in_turn():
        listings = reading.read(data, test, asked.settings)
    if not (asked.settings.keep_copies or destination.begun_run()):  # a benchmark takes its data as it comes
        typos.check_first(listings["train"].sizes, allowed)
    if isinstance(asked, Request):
        plan = choosing.recipe(asked, listings, destination)
    else:
        plan = preparing.ready(asked, listings, destination.begun())
    arrival = encoding.encode({"train": listings["train"]} if plan.adapters else listings, plan)
    if plan.adapters is None:
        return reported(learn(plan, arrival, None, destination), destination)
    adapted = adapting.adapt(plan, arrival, destination)
    arrival = adapted.encode({**listings, "train": arrival.originals[0].listing})
    return reported(learn(adapted.plan, arrival, None, destination, adapted), destination)


def extend(
    plan: Plan,
    data: Any,
    test: Any,
    parent: Trained,
    destination: Destination,
    allowed: Sequence[str],
    *,
    needs_groups: bool,
) -> Trained:
    """`allowed` are new names that the user vouches for."""
    plan = plan.resuming(destination.begun())
    arrival = corrections.read(data, test, plan.adopt(parent), plan, allowed)
    if arrival is not None:  # corrections are all about images that the model knows
        plan = replace(plan, settings=plan.settings.model_copy(update={"keep_copies": False}))
    else:
        with ranks.in_turn():
            listings = reading.read(data, test, plan.settings, parent.classes, needs_groups=needs_groups)
            typos.check_names(listings["train"].sizes, parent.classes, allowed)
            plan = plan.with_range(listings["train"])
            encoding.check(listings, plan)
        arrival = encoding.encode(listings, plan, parent.classes)
        if not plan.settings.keep_copies:  # with which no image is a correction
            corrections.check_new_names(arrival.training, parent.catalogue, allowed)
    return reported(learn(plan, arrival, plan.adopt(parent), destination), destination)


def learn(
    plan: Plan, arrival: Arrival, parent: Trained | None, destination: Destination, adapted: Adapted | None = None
) -> Trained:
    """Learn what arrives on top of `parent`, which stays as it is, and write the result to `destination`."""
    task = lesson.prepare(plan, arrival, parent)
    if parent:
        calibrating.check_points(parent.calibration, task.most_to_validate(plan))
    plan = replace(plan, hardware=plan.hardware.with_kernels(plan.settings, plan.settings))
    if plan.head_is_open:
        plan = heads.chosen(plan, task)
    digest = adapted.checkpoint.run["data"] if adapted else _digest(plan, task)
    run = plan.as_run(digest, folder.fingerprint(parent) if parent else None)
    if finished := destination.finished(run):
        log.info(f"The run in {destination.path} is finished already.")
        return finished
    checkpoint = adapted.checkpoint if adapted else destination.checkpoint(run)
    if adapted:  # the head takes seconds, so the checkpoint and the history stay the adapters'
        levels = np.array([adapted.levels.get(name, 0) for name in task.catalogue.classes])
        fit = replace(fitting.fit_head(plan, task.catalogue), levels=levels)
    elif parent and not (task.is_new & task.catalogue.is_stored).any() and not fitting.relearns(plan, task):
        log.warning("There is no new image to learn from, so the network stays as it is.")
        fit = unchanged(plan, task, parent)
    else:
        fit = fitting.fit(plan, task, checkpoint)
    run = run if adapted else checkpoint.run
    return saved(conclude(plan, task, fit, parent, run, checkpoint.history), destination)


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
