"""`tailwise calibrate`: fitting the confidence to the user's images, and setting the recall that a class must reach."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tailwise.catalogue.answers import Answers
from tailwise.catalogue.catalogue import FOLDS, TRIAL, Catalogue
from tailwise.catalogue.decisions import Change
from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.data import names
from tailwise.networks.predictor import Calibration
from tailwise.settings import Reading
from tailwise.store.destination import Destination
from tailwise.store.trained import Trained
from tailwise.trust import calibration, validation
from tailwise.workflows import evaluate
from tailwise.workflows.steps import calibrating, concluding, learning, recording, scoring
from tailwise.workflows.steps.calibrating import Earlier
from tailwise.workflows.steps.plan import Plan
from tailwise.workflows.tagging import editing


def calibrate(
    parent: Trained, plan: Plan, destination: Destination, data: Any, options: Reading, recalls: Mapping[str, float]
) -> Trained:
    """Operating points that the model has, and that `recalls` do not name, are set anew too."""
    wanted = calibrating.recalls_of(parent.calibration)
    for given, recall in recalls.items():
        if not 0 <= recall < 1:
            raise TailwiseError(f"A recall must lie below 1, such as 0.95, and not be {recall:g}. 0 removes it.")
        wanted[names.one_of(parent.classes, given)] = recall
    wanted = {name: recall for name, recall in wanted.items() if recall}
    if parent.has_several_labels:
        images = None if data is None else evaluate.read(parent, data, options, plan.exact)[0]
        images = images and replace(images, store=parent.encoder.store(images.store.stores))
        return editing.calibrate(parent, plan, destination, images, wanted, anew=not recalls)
    if data is None:
        trained, catalogue = _on_own_images(parent, plan, keeps_users=bool(recalls))
    else:
        trained, catalogue = _on_given_images(parent, plan, data, options)
    forecast, mine = validation.forecast(catalogue.answers), catalogue.answers.get("calibration")
    unseen = catalogue.answers.get("validation") or (forecast and forecast.own)
    answers = mine if data is not None else calibrating.for_points(wanted, mine, unseen)

    own = trained.calibration
    if data is None and recalls and not any(recalls.values()):  # the other points lose nothing by a removal
        own = own.model_copy(update={"operating_points": {c: own.operating_points[c] for c in wanted}})
    elif answers is None:
        raise TailwiseError("This model has no images that it has not learnt. Pass some labelled ones as DATA.")
    else:
        if data is not None or not recalls or not own.is_from_user:
            own = _with_temperature(own, answers, is_from_user=data is not None, is_needed=not recalls)
        own = _with_recalls(own, answers, trained.counts, wanted)

    change = Change("calibrate", len(answers) if answers and data is not None else 0, tuple(wanted))
    catalogue = replace(catalogue, decisions=catalogue.decisions.after(recording.dated([change], parent)))
    trained = _recorded(parent, replace(trained, calibration=own), plan, catalogue)
    if data is not None:  # what was asked about comes first
        metrics = {key: value for key, value in trained.records.metrics.items() if key != "refit"}
        trained = replace(
            trained, records=replace(trained.records, metrics=metrics | {"validation": metrics["calibration"]})
        )
    return concluding.reported(concluding.saved(trained, destination), destination)


def _on_given_images(trained: Trained, plan: Plan, data: Any, options: Reading) -> tuple[Trained, Catalogue]:
    """They take the place of any that it was calibrated on before."""
    (images, others), catalogue = evaluate.read(trained, data, options, plan.exact), trained.catalogue
    if (is_forgotten := catalogue.decisions.are_forgotten(images)).any():
        log.warning(f"Passing over {is_forgotten.sum():,} images that you had it forget.")
    images = images.select(~is_forgotten).marked(phase=trained.phases)
    if not len(answers := evaluate.answers(trained, images, others, plan.exact)):
        raise TailwiseError("The model has learnt all of those images. Pass others, or leave DATA out.")
    own = trained.calibration
    if own.limit and trained.novelty:
        own = calibration.with_limits(own, answers.distances, answers.samples, trained.novelty)
    measured, every = {**catalogue.measured, "calibration": images}, {**catalogue.answers, "calibration": answers}
    trained = replace(trained, calibration=own.model_copy(update={"is_from_user": True}))
    return trained, replace(catalogue, measured=measured, answers=every)


def _on_own_images(trained: Trained, plan: Plan, *, keeps_users: bool) -> tuple[Trained, Catalogue]:
    """With the answers that it has saved. If it has none, they are made, and its rule for unknown is fitted anew."""
    catalogue = trained.catalogue
    answers, measured = dict(catalogue.answers), dict(catalogue.measured)
    if not keeps_users:
        answers.pop("calibration", None)
        measured.pop("calibration", None)
    if not answers.keys() & {FOLDS, TRIAL} and (road := learning.refit_of(trained, plan)):
        # Fresh heads stand in only for a head that was itself learnt afresh.
        is_fresh, assessment = (
            trained.phases == 1 or road.learner.method.relearns_head(),
            road.assess(has_validation=False),
        )
        answers |= (assessment.answers or road.cross_validated(twice=True)) if is_fresh else {}
        if assessment.novelty and not calibrating.stays(trained):
            own = calibrating.with_limits_renewed(Earlier.of(trained), assessment)
            trained = replace(trained, novelty=assessment.novelty, calibration=own)
    if "validation" not in answers and not validation.forecast(answers):
        splits = scoring.splits(replace(catalogue, measured={}), trained.arrivals)
        answers |= scoring.answers(splits, trained.of_stored(), plan.exact)
    return trained, replace(catalogue, measured=measured, answers=answers)


def _with_temperature(own: Calibration, answers: Answers, *, is_from_user: bool, is_needed: bool) -> Calibration:
    if temperature := calibration.temperature(answers, own):
        return own.model_copy(update={"temperature": temperature, "is_from_user": is_from_user})
    if is_needed:
        raise TailwiseError("Calibrating needs ten images or more, from over half of the classes.")
    log.warning("The images are too few, or of too few classes, to fit the confidence. It stays as it was.")
    return own


def _with_recalls(own: Calibration, answers: Answers, counts: np.ndarray, wanted: Mapping[str, float]) -> Calibration:
    if reason := calibrating.shortfall(wanted, answers.samples.sizes):
        raise TailwiseError(f"Too few images: {reason}. Pass more as DATA, or ask for a lower recall.")
    try:
        return calibration.with_recalls(own, answers, counts, wanted)
    except TailwiseError as error:
        raise TailwiseError(f"{error} Lower one, or leave it out.") from error


def _recorded(before: Trained, after: Trained, plan: Plan, catalogue: Catalogue) -> Trained:
    """Saved answers are scored again. Any other score that the new rule would not repeat is left out."""
    old, new = before.decision(), after.decision()
    is_same = bool(old.limits.allclose(new.limits) and not (old.boosts.any() or new.boosts.any()))
    scores = () if is_same else ("test", "validation", "curves", "best_test_epoch", "extension")
    metrics = {
        key: value
        for key, value in before.records.metrics.items()
        if key not in ("operating_points", "calibration", *scores)
    }
    records = replace(before.records, metrics=metrics or recording.of_run(plan, before, [], 0))
    slots = np.sort(catalogue.samples.memory.rows)
    concluded = concluding.concluded(plan, after, catalogue, slots, records)
    if "test" in metrics and "test" not in catalogue.answers:  # its scores and mistakes are all that is left of it
        kept = concluded.records.metrics | {key: metrics[key] for key in metrics.keys() & {"curves"}}
        concluded = replace(concluded, records=replace(concluded.records, metrics=kept, mistakes=records.mistakes))
    return concluded
