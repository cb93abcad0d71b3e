"""Answers for images that a carried network has learnt, from trial runs of its phase that leave them out."""

from dataclasses import replace

import numpy as np

from tailwise.catalogue.answers import Answers
from tailwise.common import progress, ranks
from tailwise.common.progress import log
from tailwise.heads import fitting
from tailwise.methods.base import Fresh
from tailwise.methods.learner import Learner, Watch
from tailwise.networks.head import Head
from tailwise.networks.predictor import Predictor
from tailwise.research import phases
from tailwise.research.lesson import Lesson, Start
from tailwise.trust import answering, holdout
from tailwise.trust.validation import Folds


def held_out(learner: Learner, lesson: Lesson, fresh: Fresh) -> Answers | None:
    """From one trial, which is all that a whole network can afford."""
    if not (held := holdout.held_out(lesson.samples, lesson.is_new, learner.settings, by_look=False)).any():
        return None
    log.info("Again, now without the validation images, to score those.")
    network = phases.learn(learner, lesson.without(held), fresh, Watch()).network
    return answering.answers(
        Predictor(None, network, None), lesson.samples, held, learner.hardware.exact(learner.settings)
    )


def cross_validated(learner: Learner, lesson: Lesson, dealt: Folds, earlier: Learner) -> Answers | None:
    """For a head. Each fold repeats its history in short: the `earlier` head on the old images, and then this phase.

    Where the old images are not all stored, it starts from the real earlier head, and only new images are scored.
    """
    assert lesson.start is not None
    replays = lesson.samples.select(~lesson.is_new).with_classes(lesson.start.classes).stores_every_class
    if not (replays or lesson.is_new.any()) or not (asked := dealt.asked(replays or lesson.is_new[dealt.rows])).any():
        return None
    logits, numbers = np.empty((asked.sum(), len(lesson.samples.classes)), np.float32), np.unique(dealt.numbers[asked])
    with progress.bar("Cross-validating", len(numbers)) as advance, progress.hushed(), ranks.apart():
        for number in numbers:
            held = np.isin(np.arange(len(lesson.samples)), dealt.rows[dealt.numbers == number])
            trial = lesson.without(held & (replays | lesson.is_new))
            trial = replace(trial, start=_replayed(earlier, trial)) if replays else trial
            network = phases.learn(learner, trial, Head.fresh, Watch()).network
            own = dealt.data.select(asked & (dealt.numbers == number))
            logits[dealt.numbers[asked] == number] = answering.heard(
                Predictor(None, network, None), own, learner.hardware
            )[0]
            advance(1)
    return dealt.answers(asked, ranks.gathered(logits)[0])


def _replayed(earlier: Learner, trial: Lesson) -> Start | None:
    """The start of a trial: a head that has learnt the old images of the other folds."""
    assert trial.start is not None
    old = trial.samples.select(~trial.is_new).with_classes(trial.start.classes)
    old = old.select(old.taught_rows).without_empty_classes()
    if len(old.classes) < 2 and old.classes != trial.start.classes:
        return None
    return replace(trial.start, network=fitting.fit(earlier, old.examples()).network, classes=old.classes)
