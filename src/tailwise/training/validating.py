"""Step 6: an answer for each image from a network that never saw it. All that is said of trust is read from these."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tailwise.audit import look_alikes
from tailwise.common import progress, ranks
from tailwise.common.progress import log
from tailwise.data import copies
from tailwise.data.catalogue import Catalogue
from tailwise.evaluation import folds, novelty
from tailwise.evaluation.answers import Answers, Scored, answer
from tailwise.networks.classifier import Classifier
from tailwise.networks.predictor import Decision, Predictor
from tailwise.training import calibrating, fitting, resolving
from tailwise.training.lesson import Lesson, Start, held_out
from tailwise.training.plan import Plan

UNASKED = -2  # in place of a label from before a phase, where there was no network to give one
_MOST_LOGITS = 2**28
_CROSS_VALIDATED = (
    "The validation scores are from a cross-validation that keeps groups and look-alike images together. The saved "
    "model also learnt from the validation images."
)
_ADAPTED = (
    "The validation scores are from a cross-validation, of those images only that the adapters did not learn. The "
    "saved model's head also learnt from them."
)
_TRIAL = "The validation scores are those of a trial run. The saved model also learnt from the validation images."


@dataclass(frozen=True)
class Folds:
    rows: np.ndarray  # of the catalogue: those that are learnt and have an embedding, in their own order
    clusters: np.ndarray
    folds: np.ndarray
    distances: np.ndarray  # from the images of the other folds

    @classmethod
    def of(cls, plan: Plan, lesson: Lesson) -> "Folds":
        rows = fitting.own_order(lesson.catalogue)
        return cls._dealt(plan, lesson, rows, look_alikes.clusters(lesson.catalogue.select(rows)))

    def with_look_alikes_parted(self, plan: Plan, lesson: Lesson) -> "Folds | None":
        """None if no look-alikes are together."""
        clusters = copies.related(lesson.catalogue.select(self.rows))
        return self._dealt(plan, lesson, self.rows, clusters) if clusters.max() > self.clusters.max() else None

    def fair_distances(self, catalogue: Catalogue) -> tuple[np.ndarray, Catalogue]:
        """With their images. Those that adapters learnt lie too close, and count only in a class that has no other."""
        part, is_fair = catalogue.select(self.rows), ~catalogue.is_known_to_adapters[self.rows]
        is_fair |= ~np.isin(part.labels, part.labels[is_fair])
        return self.distances[is_fair], part.select(is_fair)

    @classmethod
    def _dealt(cls, plan: Plan, lesson: Lesson, rows: np.ndarray, clusters: np.ndarray) -> "Folds":
        part = lesson.catalogue.select(rows)
        # A head that is carried on needs, in each fold, both an old and a new image of every class that has them.
        strata = part.labels if fitting.relearns(plan, lesson) else 2 * part.labels + lesson.is_new[rows]
        dealt = folds.deal(strata, clusters, plan.settings.seed)
        turns = folds.for_distances(part.labels, clusters, dealt)
        return cls(rows, clusters, dealt, novelty.out_of_fold(*calibrating.for_novelty(part), turns))


@dataclass(frozen=True)
class Forecast:
    answers: Answers
    before: np.ndarray | None  # the labels that the model would have given before this phase
    note: str

    def without_adapted(self, catalogue: Catalogue) -> "Forecast | None":
        """For scores. A head that never saw an image is no fair judge of it if the adapters did."""
        if not catalogue.entries["adapted"].any():
            return self
        seen = catalogue.entries["pixels"][catalogue.is_known_to_adapters]
        if not (rows := ~np.isin(self.answers.of.images.entries["pixels"], seen)).any():
            return None
        return Forecast(self.answers.select(rows), None if self.before is None else self.before[rows], _ADAPTED)


def forecast(plan: Plan, lesson: Lesson, dealt: Folds | None, earlier: Plan | None) -> Forecast | None:
    """From trials on parts of what the saved model learns in full. `earlier` is the plan of the phase before."""
    if not (plan.settings.validation and plan.settings.refit):
        return None
    if dealt is not None:
        return cross_validate(plan, lesson, dealt, earlier)
    if "validation" in lesson.scored or not (held := held_out(lesson.catalogue, lesson.is_new, plan)).any():
        return None
    log.info("Again, now without the validation images, to score those.")
    scored = Scored(lesson.catalogue.select(held))
    answers = _answers(plan, fitting.fit(plan, lesson.without(held)).network, scored)
    return Forecast(answers, before(plan, lesson.start, scored), _TRIAL)


def to_report(
    plan: Plan, lesson: Lesson, dealt: Folds | None, answers: Answers, earlier: Plan | None = None
) -> Answers:
    """A forecast's `answers` without the luck of having chosen the head on them, and with the second forecast."""
    if dealt is None:
        return answers
    logits, hashes = answers.logits.clone(), answers.of.images.entries["pixels"]
    for number, head in (plan.choice or {}).get("other_heads", {}).items():
        alone = replace(dealt, folds=np.where(dealt.folds == int(number), dealt.folds, folds.NEVER))
        with progress.hushed():
            other = cross_validate(resolving.with_head(plan, head), lesson, alone)
        if other:
            theirs = other.answers.of.images.entries["pixels"]
            ours, shared = (torch.from_numpy(np.isin(*pair)) for pair in ((hashes, theirs), (theirs, hashes)))
            logits[ours] = other.answers.logits[shared]
    answers = replace(answers, logits=logits)
    both = {"new_scenes": answers}
    if (parted := dealt.with_look_alikes_parted(plan, lesson)) is None:
        return replace(answers, forecasts=both)
    log.info("Again with look-alikes apart, to forecast more photos like these.")
    second = cross_validate(plan, lesson, parted, None if fitting.relearns(plan, lesson) else earlier)
    if not (second := second and second.without_adapted(lesson.catalogue)):
        return replace(answers, forecasts=both)
    both["like_these"] = second.answers
    if lesson.catalogue.entries["sampled"].any():  # adapters left some out by chance, and the rest by their look
        entries = answers.of.images.entries, second.answers.of.images.entries
        masks = ~entries[0]["sampled"], entries[1]["sampled"] | (entries[1]["phase"] > 1)
        both = {kind: _preferring(one, mask) for (kind, one), mask in zip(both.items(), masks, strict=True)}
    return replace(answers, forecasts=both)


def _preferring(answers: Answers, rows: np.ndarray) -> Answers:
    """Those `rows`, and all of a class that has none of them."""
    return answers.select(rows | ~np.isin(answers.labels, answers.labels[rows]))


def cross_validate(plan: Plan, lesson: Lesson, dealt: Folds, earlier: Plan | None = None) -> Forecast | None:
    """Each fold repeats the model's whole history in short: a head on the old images, and then this phase."""
    catalogue, start = lesson.catalogue, lesson.start
    old = catalogue.select(~lesson.is_new).with_classes(start.classes) if start else None
    replays = earlier is not None and old is not None and fitting.has_every_class(old)
    is_free = dealt.folds != folds.NEVER
    carries_on = start is not None and not replays and not fitting.relearns(plan, lesson)
    if carries_on:  # from the real earlier head, which has seen the old images
        is_free &= lesson.is_new[dealt.rows]
    is_free &= np.arange(len(is_free)) % (1 + is_free.sum() * len(catalogue.classes) // _MOST_LOGITS) == 0
    if not is_free.any():
        log.warning("There are too few images or groups to hold any out for validation.")
        return None
    scored = Scored(catalogue.select(dealt.rows[is_free]), clusters=dealt.clusters[is_free])
    logits, previous = torch.empty(len(scored.images), len(catalogue.classes)), np.full(len(scored.images), UNASKED)
    distances = torch.from_numpy(dealt.distances[is_free]).nan_to_num()
    numbers = np.unique(dealt.folds[is_free])
    log.info(f"Cross-validating on {len(scored.images):,} images in {len(set(dealt.clusters[is_free])):,} groups.")
    with progress.bar("Cross-validating", len(numbers)) as advance:
        for number in numbers:
            held, own = np.zeros(len(catalogue), dtype=bool), dealt.folds[is_free] == number
            held[dealt.rows[dealt.folds == number]] = True
            trial = lesson.without(held & lesson.is_new if carries_on else held)
            with progress.hushed(), ranks.apart():
                if replays and earlier:
                    trial = replace(trial, start=_replayed(earlier, trial))
                is_idle = trial.start is not None and not trial.is_new.any() and not fitting.relearns(plan, trial)
                network = trial.start.network if trial.start and is_idle else fitting.fit(plan, trial).network
                logits[own] = _answers(plan, network, scored.select(own)).logits
            if trial.start:
                previous[own] = before(plan, trial.start, scored.select(own), distances[own])
            advance(1)
    answers = Answers(scored, ranks.agreed(logits), distances)
    return Forecast(answers, previous if start else None, _CROSS_VALIDATED)


def _replayed(earlier: Plan, trial: Lesson) -> Start | None:
    """The start of a trial: a head that has learnt the old images of the other folds."""
    assert trial.start is not None
    old: Catalogue = trial.catalogue.select(~trial.is_new).with_classes(trial.start.classes)
    old = old.select(old.is_stored).without_empty_classes()
    if len(old.classes) < 2 and old.classes != trial.start.classes:
        return None
    return replace(trial.start, network=fitting.fit_head(earlier, old).network, classes=old.classes)


def _answers(plan: Plan, network: Classifier, scored: Scored) -> Answers:
    return answer(Predictor(None, network, None), scored, plan.exact)


def before(plan: Plan, start: Start | None, scored: Scored, held_out: Tensor | None = None) -> np.ndarray | None:
    """The earlier model's labels, or -1. Images that it has learnt bring the distances that they had `held_out`."""
    if start is None:
        return None
    answers = answer(Predictor(None, start.network, start.novelty), scored, plan.exact)
    distances = answers.distances if held_out is None or start.novelty is None else held_out * start.novelty.unit
    counts = np.array([start.counts[name] for name in start.classes])
    given = Decision(start.calibration, start.classes, counts)(answers.logits, distances).answers
    position = {name: label for label, name in enumerate(scored.images.classes)}
    return np.array([*(position[name] for name in start.classes), -1])[given]
