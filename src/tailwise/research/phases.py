"""One phase of a network that is carried on: from new images, a memory and the network before it."""

import copy
from dataclasses import replace

import numpy as np

from tailwise import memory
from tailwise.catalogue.originals import Originals
from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.engine.loop import Loop
from tailwise.methods.base import Fresh, Phase
from tailwise.methods.learner import Fit, Learner, Watch
from tailwise.methods.rebalance import retuned
from tailwise.research.lesson import Lesson
from tailwise.settings import Architecture


def phase_of(learner: Learner, lesson: Lesson, fresh: Fresh | None = None) -> Phase:
    samples, start, method = lesson.samples, lesson.start, learner.method
    new = samples.examples(lesson.is_new)
    new = new.select(np.argsort(new.labels, kind="stable"))  # so that the order of files or tasks cannot matter
    if start is None:
        return Phase.first(learner.settings, new, fresh)
    is_old = samples.is_learnt & ~lesson.is_new
    kept = samples.examples(is_old)
    if method.keeps_everything and len(kept) < is_old.sum():
        raise TailwiseError(
            f"The method {method.name} needs all earlier images, and this model kept only "
            f"{len(kept):,} of {is_old.sum():,}. Use replay, or train with {method.name}."
        )
    previous = copy.deepcopy(start.network)
    previous.architecture = learner.settings.part(Architecture)  # which has a range now, if the first deep images came
    counts = np.bincount(samples.labels[is_old], minlength=len(start.classes)).clip(1)
    return Phase(
        learner.settings, new, kept.select(kept.rows.argsort()), counts, start.arrivals, previous, start.method
    )


def learn(learner: Learner, lesson: Lesson, fresh: Fresh, watch: Watch) -> Fit:
    if lesson.start and not (lesson.is_new & lesson.samples.is_stored).any():
        log.warning("There is no new image to learn from, so the network stays as it is.")
        return unchanged(learner, lesson)
    originals = Originals(lesson.samples, learner.settings) if learner.settings.crop == "original" else None
    reached = lesson.start.levels.tolist() if lesson.start else ()
    return learner.learn(phase_of(learner, lesson, fresh), watch, lesson.number, reached, originals)


def unchanged(learner: Learner, lesson: Lesson) -> Fit:
    """The earlier network, for the classes that remain."""
    assert lesson.start is not None
    stored = lesson.samples.memory
    stored = stored.select(stored.rows.argsort())
    most = len(stored) if learner.method.keeps_everything else memory.quota(learner.settings, len(stored.classes))
    slots = np.concatenate([stored.rows[rows[:most]] for rows in stored.rows_by_class()])
    return Fit(lesson.start.network, np.sort(slots), lesson.start.levels, lesson.start.learnt_counts)


def merged(learner: Learner, lesson: Lesson, watch: Watch) -> Fit:
    """The same, with the averaged rows of merged classes tuned on the exemplars."""
    fit, settings = unchanged(learner, lesson), learner.settings
    loop = Loop(learner.hardware, (settings.seed,), watch.checkpoint, None, lambda network: {})
    loop.run(retuned(fit.network, lesson.samples.memory, settings))
    return replace(fit, learnt_counts=())
