"""Learning what arrives. `train` does it on no model, `extend` on one, and `stream` again and again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tailwise.catalogue import copies, entering
from tailwise.catalogue.answers import Answers
from tailwise.catalogue.catalogue import FOLDS, MEASURED, TRIAL, Catalogue
from tailwise.catalogue.decisions import Change, Decisions
from tailwise.catalogue.entering import Entered
from tailwise.catalogue.samples import HELD_OUT
from tailwise.common.errors import TailwiseError
from tailwise.common.progress import hushed, log
from tailwise.methods.learner import Watch
from tailwise.networks.predictor import Predictor
from tailwise.research.lesson import Lesson, Start
from tailwise.research.road import Road
from tailwise.store.destination import Destination
from tailwise.store.migrations import nameless
from tailwise.store.records import Records
from tailwise.store.trained import Trained
from tailwise.trust import holdout
from tailwise.workflows.auto import heads
from tailwise.workflows.steps import (
    calibrating,
    concluding,
    describing,
    extension,
    reading,
    recording,
    resolving,
    scoring,
    settling,
)
from tailwise.workflows.steps.adapting import Adapted
from tailwise.workflows.steps.calibrating import Earlier
from tailwise.workflows.steps.encoding import Arrival
from tailwise.workflows.steps.plan import Plan
from tailwise.workflows.steps.refit import Refit
from tailwise.workflows.steps.scoring import Split


def learn(
    plan: Plan,
    arrival: Arrival,
    parent: Trained | None,
    destination: Destination,
    adapted: Adapted | None = None,
    decisions: Decisions | None = None,
    changes: Sequence[Change] = (),
    descriptions: Mapping[str, str] | None = None,
) -> Trained:
    """Learn on top of `parent`, which stays as it is, and write the result to `destination`.

    `decisions` stand in for the parent's, and `changes` go on record beside those that the images make.
    """
    catalogue, lesson, entered = _admitted(plan, arrival, parent)
    decisions = (decisions or catalogue.decisions).with_classes([*lesson.samples.classes, *arrival["train"].classes])
    decisions, described = describing.decided(decisions, descriptions or {})
    plan, catalogue = describing.with_words(plan, replace(catalogue, decisions=decisions))
    lesson = replace(lesson, samples=catalogue.samples)
    changes = [*changes, *_changes(entered._replace(samples=lesson.samples), parent), *described]
    catalogue = replace(catalogue, decisions=decisions.after(recording.dated(changes or [Change("add")], parent)))
    splits = scoring.splits(catalogue, lesson.arrivals, keep_copies=plan.settings.keep_copies)

    plan = replace(plan, machine=plan.machine.with_kernels(plan.settings, plan.settings))
    road = plan.road(lesson, resolving.for_editing(parent, plan.settings).learner if parent else None)
    if parent:
        calibrating.check_points(parent.calibration, *_most_to_validate(road, splits))
    if plan.head_is_open:
        plan, road = heads.chosen(plan, road)
    run = plan.as_run(adapted.checkpoint.run["data"] if adapted else road.digest(), parent.id() if parent else None)
    if finished := destination.finished(run):
        log.info(f"The run in {destination.path} is finished already.")
        return finished

    if adapted:  # the head takes seconds, so the checkpoint and the history stay the adapters'
        levels = np.array([adapted.levels.get(name, 0) for name in lesson.samples.classes])
        fit, checkpoint = replace(road.fit(Watch()), levels=levels), adapted.checkpoint
    else:
        checkpoint, curves = destination.checkpoint(run), splits.keys() & {"validation", "test"}
        scored = {name: splits[name].examples for name in sorted(curves)[::-1] if plan.settings.evaluate_every}
        counts = dict(zip(lesson.samples.classes, lesson.samples.counts.tolist(), strict=True))
        fit, run = road.fit(Watch(checkpoint, scored, counts)), checkpoint.run

    assessment = road.assess(has_validation="validation" in splits)
    predictor = Predictor(None, fit.network, assessment.novelty)
    direct = scoring.answers(splits, predictor, plan.exact)
    earlier = Earlier.of(parent) if parent else None
    calibration = calibrating.calibrated(fit.learnt_counts, lesson.samples.counts, assessment, direct, earlier)
    trained = concluding.assembled(plan, lesson, fit, (assessment.novelty, calibration), run, parent)

    measured = dict(catalogue.measured)
    for name, rough in direct.items():
        direct[name] = settling.settled(rough, plan.encoder, predictor, trained.decision(), plan.exact)
        measured |= {name: direct[name].of} if rough.of is measured.get(name) else {}
    catalogue = replace(catalogue, measured=measured, answers={**assessment.answers, **direct})
    metrics = recording.of_features(trained, direct, plan.exact) | dict(assessment.notes)
    if parent and lesson.start:
        before = entered.earlier, lambda: own_answers(parent, plan)
        metrics["extension"] = extension.record(
            parent, trained, lesson, catalogue.answers, *before, plan.exact, is_in_folds=road.stores_embeddings
        )
    trained = concluding.concluded(plan, trained, catalogue, fit.remembered, Records(metrics, checkpoint.history))
    of_run = recording.of_run(plan, trained, checkpoint.history, int(lesson.is_new.sum()))
    return concluding.saved(concluding.with_metrics(trained, of_run), destination)


def _admitted(plan: Plan, arrival: Arrival, parent: Trained | None) -> tuple[Catalogue, Lesson, Entered]:
    """The parent's catalogue with the images that arrive in it, and what there is to learn."""
    settings, number, training = plan.settings, parent.phases + 1 if parent else 1, arrival["train"]
    old = parent.catalogue if parent else None
    known = old.samples if old else None
    if known is not None and not settings.keep_copies:
        known = nameless.recognised(known, training)
    entered = entering.enter(training, known, number, keep_copies=settings.keep_copies, refill=bool(plan.fixed))
    samples = entered.samples
    reading.checked_classes(samples.classes, settings)
    start = None
    if parent:  # a class that had only words has nothing in the network to start from
        start = Start.of(parent, samples.classes, dict.fromkeys(np.array(parent.classes, object)[parent.counts == 0]))
    if parent and start is None and not plan.fixed:
        raise TailwiseError("That gives every image of the model another label. Use `tailwise edit --rename`.")

    measured = {name: images for name, images in (old.measured if old else {}).items() if images.is_stored.all()}
    for name in arrival.keys() & set(MEASURED):
        measured[name] = entering.measured(arrival[name], measured.get(name), number)
        if kept := len(measured[name]) - len(arrival[name]):
            log.info(f"Beside those, the model has {kept:,} {name} images that it was given before.")
    measured = {
        name: replace(measured[name], classes=samples.classes) for name in MEASURED if len(measured.get(name, ()))
    }
    catalogue = replace(old or Catalogue(samples), samples=samples, measured=measured, answers={})

    lesson = Lesson(samples, entered.is_new, start, number)
    if settings.validation and not settings.refit and not scoring.has_validation(catalogue, lesson.arrivals):
        held = holdout.held_out(samples, lesson.is_new, settings, by_look=bool(plan.fixed))
        lesson = replace(lesson, samples=samples.marked(held, role=HELD_OUT), is_new=lesson.is_new & ~held)
    return replace(catalogue, samples=lesson.samples), lesson, entered


def _changes(entered: Entered, parent: Trained | None) -> list[Change]:
    samples, known = entered.samples, set(parent.classes if parent else ())
    added = Change(
        "add", int(np.sum(entered.earlier < 0)), tuple(name for name in samples.classes if name not in known)
    )
    was_confirmed = np.append(parent.catalogue.samples["is_confirmed"] if parent else [], True)[entered.earlier]
    confirmed = int(np.sum(samples["is_confirmed"] & ~was_confirmed.astype(bool) & ~entered.is_new))
    changes = [added, Change("relabel", entered.corrected), Change("confirm", confirmed)]
    return [change for change in changes if change.images or change.classes]


def _most_to_validate(road: Road, splits: dict[str, Split]) -> list[dict[str, int]]:
    """For each set that could check an operating point, how many images it has of each class at most."""
    own = road.lesson.samples.memory.sizes if road.validates else {}
    sizes = {name: split.examples.sizes for name, split in splits.items()}
    return [sizes.get("validation", own), sizes.get("calibration", {})]


def own_answers(trained: Trained, plan: Plan) -> Answers | None:
    """For its own samples, from networks that did not learn them: those that it has saved, or else fresh heads'."""
    if saved := trained.catalogue.answers.get(FOLDS) or trained.catalogue.answers.get(TRIAL):
        return saved
    with hushed():
        road = refit_of(trained, resolving.for_editing(trained, plan.settings))
        return road.cross_validated(twice=False).get(FOLDS) if road else None


def refit_of(trained: Trained, plan: Plan) -> Refit | None:
    """The road on which a fresh head would learn the model's samples, if there is one."""
    plan, catalogue = describing.with_words(plan, trained.catalogue, fetch=False)
    samples = copies.numbered(catalogue.samples)
    road = plan.road(Lesson(samples, samples.is_learnt))
    return road if isinstance(road, Refit) and road.relearns else None
