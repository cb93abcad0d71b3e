"""From a fitted network to a saved model: scoring, recording, and keeping what the memory has room for."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tailwise import memory, report
from tailwise.catalogue.answers import Answers
from tailwise.catalogue.catalogue import OWN, Catalogue
from tailwise.catalogue.samples import LEARNT, Samples
from tailwise.common import ranks
from tailwise.common.lazy import ready
from tailwise.methods.learner import Fit
from tailwise.networks.predictor import Calibration, Novelty
from tailwise.research.lesson import Lesson
from tailwise.store import folder
from tailwise.store.destination import Destination
from tailwise.store.records import Records
from tailwise.store.trained import Trained
from tailwise.workflows.steps import pictures, recording
from tailwise.workflows.steps.plan import Plan


def assembled(
    plan: Plan,
    lesson: Lesson,
    fit: Fit,
    rule: tuple[Novelty | None, Calibration],
    run: dict[str, Any],
    parent: Trained | None,
) -> Trained:
    """The model as far as it predicts. `concluded` gives it its catalogue and its records."""
    samples = lesson.samples
    return Trained(
        replace(plan.encoder, start=None) if plan.encoder.start else plan.encoder,
        fit.network,
        *rule,
        classes=samples.classes,
        counts=samples.counts,
        levels=fit.levels,
        arrivals=lesson.arrivals,
        phases=lesson.number,
        run=run,
        records=Records(),
        open_catalogue=ready(Catalogue(samples)),
        folder=parent.folder if parent else None,
        stamps=parent.stamps if parent else (),
        origin=parent.origin if parent else plan.origin,
    )


def concluded(plan: Plan, trained: Trained, catalogue: Catalogue, remembered: np.ndarray, records: Records) -> Trained:
    """`catalogue` has all that is at hand, and the model keeps the `remembered` slots of its samples.

    The scores that follow from its answers are added to the `records`.
    """
    quota, framing = memory.quota(plan.settings, len(trained.classes)), trained.network.architecture
    records = replace(records, metrics=records.metrics | recording.of_answers(trained, catalogue.answers))
    records, thumbnails = recording.with_pictures(trained, catalogue, records, framing, spare=quota > 0)
    samples = _remembering(catalogue.samples, remembered, quota)
    measured = {
        name: images.keeping(images["slot"][images.is_stored] if plan.fixed else np.arange(0))
        for name, images in catalogue.measured.items()
        if quota and (plan.fixed or _is_of(catalogue.answers.get(name), images))
    }
    answers = {
        name: replace(part, of=samples if name in OWN else measured[name])
        for name, part in catalogue.answers.items()
        if quota and (name in OWN or _is_of(part, catalogue.measured.get(name)))
    }
    specimens = pictures.specimens(catalogue.samples, catalogue.specimens, framing) if plan.fixed and quota else {}
    kept = Catalogue(samples, catalogue.decisions, measured, answers, thumbnails, specimens, catalogue.texts)
    return replace(trained.with_catalogue(kept), records=records)


def _is_of(answers: Answers | None, images: Samples | None) -> bool:
    return answers is not None and answers.of is images


def _remembering(samples: Samples, remembered: np.ndarray, quota: int) -> Samples:
    """Beside the memory, as many held-out images of each class, with which a later phase measures its forgetting."""
    spare = samples.examples(samples["role"] != LEARNT)
    waiting = samples["slot"][(samples.labels < 0) & samples.is_stored] if quota else spare.rows[:0]
    held = (spare.rows[rows[:quota]] for rows in spare.rows_by_class())
    return samples.keeping(np.concatenate([remembered, waiting, *held]))


def with_metrics(trained: Trained, metrics: Mapping[str, Any]) -> Trained:
    return replace(trained, records=replace(trained.records, metrics={**trained.records.metrics, **metrics}))


def saved(trained: Trained, destination: Destination) -> Trained:
    if destination.path is None:
        return trained
    ranks.once(folder.write, trained, destination.path)
    return replace(trained, folder=destination.path.resolve(), is_saved=True)


def reported(trained: Trained, destination: Destination) -> Trained:
    if destination.path is not None:
        ranks.once(report.write, destination.path)
    return trained
