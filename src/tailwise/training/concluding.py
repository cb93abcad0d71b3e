"""From a fitted network to a model: validating, calibrating and recording, which training and editing share."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tailwise import memory
from tailwise.audit.review import review
from tailwise.data.catalogue import LEARNT, Catalogue
from tailwise.data.examples import Embeddings
from tailwise.evaluation.answers import Answers, Scored, answer, gathered, responses
from tailwise.metrics.analyses import alignment
from tailwise.metrics.scores import main_split
from tailwise.networks.predictor import Calibration, Decision, Predictor
from tailwise.store.records import Records
from tailwise.store.trained import Trained
from tailwise.training import calibrating, fitting, recording, sampling, speeding, validating
from tailwise.training.fitting import Fit
from tailwise.training.lesson import Lesson, held_rows
from tailwise.training.plan import Plan
from tailwise.training.resolving import for_editing
from tailwise.training.validating import Folds, Forecast


def conclude(
    plan: Plan,
    lesson: Lesson,
    fit: Fit,
    parent: Trained | None,
    run: dict[str, Any],
    history: list[dict[str, Any]],
    *,
    is_same: bool = False,
) -> Trained:
    """The `parent`'s calibration has the classes' new names. If the network `is_same`, that still holds."""
    catalogue, start, counts = lesson.catalogue, lesson.start, lesson.catalogue.counts

    # Validate.
    dealt = Folds.of(plan, lesson) if isinstance(catalogue.store, Embeddings) else None
    earlier = for_editing(parent, plan.settings) if parent and start and dealt else None
    of_all = validating.forecast(plan, lesson, dealt, earlier)
    forecast = of_all and of_all.without_adapted(catalogue)
    is_kept = bool(parent and is_same and calibrating.stays(parent))
    novelty = parent.novelty if parent and is_kept else calibrating.novelty_of(catalogue, plan)
    predictor = Predictor(None, fit.network, novelty)
    given = answer(predictor, lesson.scored["validation"], plan.exact) if "validation" in lesson.scored else None
    reported = validating.to_report(plan, lesson, dealt, forecast.answers, earlier) if forecast and not given else None
    unseen = replace(forecast.answers, forecasts=reported.forecasts) if forecast and reported else given

    # Calibrate.
    before = parent.calibration if parent else None
    calibration = before if before and is_same else Calibration(learnt_counts=fit.learnt_counts)
    if dealt and novelty and not is_kept:
        seen = [dealt.fair_distances(catalogue), *([(given.distances.numpy(), given.of.images)] if given else [])]
        calibration = calibrating.with_limits(calibration, novelty, seen, parent, keep=is_same)
    elif not is_kept:
        calibration = calibration.model_copy(update={"limit": None, "class_limits": {}})
    if not is_same:
        # A head that is cross-validated owes nothing to its history.
        is_own = bool(fitting.has_every_class(catalogue) and plan.settings.validation and plan.settings.refit)
        calibration = calibrating.with_balance(calibration, plan, unseen, counts)
        calibration = calibrating.with_temperature(calibration, before, unseen, is_own=is_own)
        calibration = calibrating.with_points(calibration, before, unseen, counts)

    # Score.
    lesson = speeding.with_close_calls_settled(
        plan, lesson, predictor, Decision(calibration, catalogue.classes, counts)
    )
    heard = {split: list(responses(predictor, scored.images, plan.exact)) for split, scored in lesson.scored.items()}
    direct = {split: gathered(scored, heard[split]) for split, scored in lesson.scored.items()}
    answers = direct | ({"validation": reported} if reported else {})
    arrivals = np.full(len(catalogue.classes), lesson.number)
    if start:
        arrivals[: len(start.arrivals)] = start.arrivals
    trained = Trained(
        encoder=plan.encoder,
        catalogue=_remembering(catalogue, fit.remembered, plan),
        network=fit.network,
        novelty=novelty,
        calibration=calibration,
        levels=fit.levels,
        arrivals=arrivals,
        phases=lesson.number,
        run=run,
        records=Records(),
        samples=sampling.chosen(plan, lesson, parent),
        folder=parent.folder if parent else None,
        origin=parent.origin if parent else plan.origin,
    )

    # Record.
    metrics = recording.of_answers(trained, answers)
    if forecast and not given:
        metrics["refit"] = {"note": forecast.note}
    if start:
        sources = _sources(plan, lesson, trained, direct, forecast)
        metrics["extension"] = recording.extension(sources, catalogue.classes, len(start.classes))
    if split := main_split(lesson.scored):
        features = (response.features for response in heard[split])
        aligned = alignment(features, direct[split].labels, len(catalogue.classes))
        metrics["feature_alignment"] = dict(zip(catalogue.classes, aligned, strict=True))
    metrics |= recording.of_run(plan, trained, history, int(lesson.is_new.sum()))
    mistakes = recording.mistakes(trained, answers[split], lesson.originals) if (split := main_split(answers)) else []
    found = review(catalogue, of_all.answers if of_all and dealt else None, trained.calibration)
    doubts = recording.doubts(found, catalogue, lesson.originals, plan.settings)
    return replace(trained, records=Records(metrics, history, mistakes, doubts))


def _remembering(catalogue: Catalogue, remembered: np.ndarray, plan: Plan) -> Catalogue:
    """Beside the memory, as many held-out images of each class, with which a later phase measures its forgetting."""
    spare = catalogue.examples(catalogue.entries["status"] != LEARNT)
    quota = memory.quota(plan.settings, len(catalogue.classes))
    waiting = catalogue.entries["slot"][(catalogue.labels < 0) & catalogue.is_stored] if quota else spare.rows[:0]
    return catalogue.keeping(
        np.concatenate([remembered, waiting, *(spare.rows[rows[:quota]] for rows in spare.rows_by_class())])
    )


def _sources(
    plan: Plan, lesson: Lesson, trained: Trained, direct: Mapping[str, Answers], forecast: Forecast | None
) -> dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The images that can show what a phase has changed, the most telling first."""
    assert lesson.start is not None
    decision, known = trained.decision(), len(lesson.start.classes)
    predictor, catalogue = Predictor(None, trained.network, trained.novelty), lesson.catalogue

    def compared(answers: Answers, before: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        assert before is not None
        return answers.labels, before, decision(answers.logits, answers.distances).answers

    def of(answers: Answers) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return compared(answers, validating.before(plan, lesson.start, answers.of))

    sources = {split: of(direct[split]) for split in ("test", "validation") if split in direct}
    if forecast:
        sources["cross-validation" if plan.encoder else "validation"] = compared(forecast.answers, forecast.before)
    exemplars = catalogue.select(catalogue.is_learnt & catalogue.is_stored & ~lesson.is_new)
    for name, images in {"held-out": held_rows(catalogue), "exemplars": exemplars}.items():
        if len(images) and not any((labels < known).any() for labels, _, _ in sources.values()):
            sources[name] = of(answer(predictor, Scored(images), plan.exact))
    return sources
