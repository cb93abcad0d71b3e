"""`tailwise edit`: renaming, merging and dropping classes, and forgetting images."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tailwise.catalogue import copies, entering
from tailwise.catalogue.answers import Answers
from tailwise.catalogue.catalogue import FOLDS, OWN, TRIAL, Catalogue
from tailwise.catalogue.decisions import Change
from tailwise.catalogue.samples import Samples
from tailwise.common.errors import TailwiseError, some
from tailwise.common.progress import log
from tailwise.data import cache, names, typos
from tailwise.methods.learner import Watch
from tailwise.networks.predictor import Predictor
from tailwise.networks.rules import Rectified
from tailwise.research import phases
from tailwise.research.lesson import Lesson, Start
from tailwise.research.road import Assessment
from tailwise.store.destination import Destination
from tailwise.store.records import Records
from tailwise.store.trained import Trained
from tailwise.workflows.steps import calibrating, concluding, describing, forgetting, recording, scoring
from tailwise.workflows.steps.calibrating import Earlier
from tailwise.workflows.steps.forgetting import Forgotten
from tailwise.workflows.steps.plan import Plan
from tailwise.workflows.tagging import editing


def edit(
    parent: Trained,
    plan: Plan,
    destination: Destination,
    rename: Sequence[tuple[str, str]],
    drop: Sequence[str],
    forget: Any,
    forget_groups: Sequence[str],
    allowed: Sequence[str],
    descriptions: Mapping[str, str],
) -> Trained:
    """`allowed` are new names that the user vouches for."""
    if not (rename or drop or forget_groups or descriptions) and forget is None:
        raise TailwiseError("There is nothing to edit. Pass --rename, --drop, --describe, --forget or --forget-group.")
    classes = list(parent.catalogue.decisions.classes)
    dropped = list(dict.fromkeys(names.one_of(classes, name) for name in drop))
    renamed = _renamed(
        rename, classes, set(dropped), describing.for_data(allowed, descriptions, [new for _, new in rename])
    )
    after = parent.catalogue.decisions.after(_of_classes(renamed, dropped))
    descriptions = describing.matched(descriptions, list(after.classes), after, allowed, dropped)
    describing.check(descriptions, plan)
    forgotten = forgetting.found(parent, forget, forget_groups) if forget is not None or forget_groups else None
    if parent.has_several_labels:
        trained = editing.edit(parent, plan, destination, renamed, dropped, forgotten, descriptions)
    else:
        catalogue, are_left = _changed(parent, renamed, dropped, forgotten, descriptions)
        plan, catalogue = describing.with_words(plan, catalogue)
        left = catalogue.samples.classes
        if emptied := [c for c in parent.classes if c not in dropped and renamed.get(c, c) not in left]:
            log.warning(f"No image is left of {some(emptied)}, so the model no longer answers with those classes.")
        trained = _refitted(parent, plan, catalogue, are_left, renamed, dropped)
        trained = concluding.reported(concluding.saved(trained, destination), destination)
    if forgotten:
        cache.forget(forgotten.images["content"].tolist(), forgotten.images["pixels"].tolist())
    return trained


def _renamed(
    rename: Iterable[tuple[str, str]], classes: Sequence[str], dropped: set[str], allowed: Sequence[str]
) -> dict[str, str]:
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
    typos.check_names(dict.fromkeys(result.values(), 0), set(classes) - dropped - result.keys(), allowed)
    names.warn_of(final, list(result.values()))
    return {old: new for old, new in result.items() if old != new}


def _of_classes(renamed: Mapping[str, str], dropped: Sequence[str]) -> list[Change]:
    return [Change("drop", 0, tuple(dropped)), Change("rename", 0, tuple(renamed), tuple(renamed.values()))]


def _changed(
    parent: Trained,
    renamed: Mapping[str, str],
    dropped: Sequence[str],
    forgotten: Forgotten | None,
    descriptions: Mapping[str, str],
) -> tuple[Catalogue, dict[str, np.ndarray]]:
    """The catalogue, and for each of its sets a mask of the rows that are left. The model's own is under ""."""
    old = parent.catalogue
    sets, decisions = {"": old.samples, **old.measured}, old.decisions
    is_dropped = {name: replace(part, classes=tuple(dropped)).labels >= 0 for name, part in sets.items()}
    is_forgotten = dict(
        zip(sets, forgotten.rows if forgotten else [np.zeros(len(part), bool) for part in sets.values()], strict=True)
    )
    are_left = {name: ~(is_dropped[name] | is_forgotten[name]) for name in sets}

    samples, are_left[""], is_lost = entering.without(old.samples, ~are_left[""])
    samples, is_distinct, _ = entering.without(samples.renamed(renamed), np.zeros(len(samples), dtype=bool))
    are_left[""][are_left[""]] = is_distinct
    if len(samples.classes) < 2:
        raise TailwiseError(
            f"That would leave {len(samples.classes)} class(es) with images, and a classifier needs two or more."
        )

    decisions = decisions.barring(old.samples.select(is_lost & is_dropped[""]), under_any_label=False)
    changes = [Change("drop", int(is_dropped[""].sum()), tuple(dropped))] * bool(dropped)
    if forgotten:
        decisions = decisions.barring(forgotten.images, under_any_label=True)
        changes.append(Change("forget", sum(int(mask.sum()) for mask in forgotten.rows)))
    if renamed or not (changes or descriptions):
        count = int(np.sum(replace(old.samples, classes=tuple(renamed)).labels >= 0))
        changes.append(Change("rename", count, tuple(renamed), tuple(renamed.values())))
    measured = {
        name: copies.numbered(replace(part.select(are_left[name]).renamed(renamed), classes=samples.classes))
        for name, part in old.measured.items()
        if are_left[name].any()
    }
    decisions, described = describing.decided(decisions.after(recording.dated(changes, parent)), descriptions)
    decisions = decisions.after(recording.dated(described, parent))
    return replace(old, samples=samples, decisions=decisions, measured=measured, answers={}), are_left


def _refitted(
    parent: Trained,
    plan: Plan,
    catalogue: Catalogue,
    are_left: Mapping[str, np.ndarray],
    renamed: Mapping[str, str],
    dropped: Sequence[str],
) -> Trained:
    """A head is fitted as if it were trained once on what is left. Any other network keeps what it can."""
    samples, old, watch = catalogue.samples, parent.catalogue, Watch()
    becomes = {name: None if name in dropped else renamed.get(name, name) for name in parent.classes}
    stays = np.array([name in samples.classes for name in becomes.values()])
    is_merged = stays.sum() > len(samples.classes)
    is_same = are_left[""].all() and np.all(are_left.get("calibration", True)) and not is_merged
    is_same = is_same and not plan.vocabulary  # a new word changes the logits
    lesson = Lesson(
        samples, np.zeros(len(samples), dtype=bool), Start.of(parent, samples.classes, becomes), parent.phases
    )
    road = plan.road(replace(lesson, start=None))
    carried: dict[str, Answers] = {}
    if road.relearns and not is_same:
        fit = road.fit(watch)
    elif is_merged:
        fit = phases.merged(plan.learner, lesson, watch)
    else:
        fit = phases.unchanged(plan.learner, lesson)
        is_exact = stays.all() or not isinstance(fit.network.rule, Rectified)  # whose scores depend on all the classes
        carried = _carried(old, catalogue, are_left, stays) if is_exact else {}
    if (~are_left[""] & (old.samples["is_adapted"] if road.relearns else old.samples.is_learnt)).any():
        log.warning(
            "The network's weights have learnt from the images that were removed, and cannot unlearn them. To be "
            "rid of that too, train anew without them."
        )

    splits, own = scoring.splits(catalogue, lesson.arrivals), {name: carried[name] for name in OWN if name in carried}
    if is_same and own.keys() & {FOLDS, TRIAL}:
        assessment = Assessment(own, parent.novelty)
    else:
        assessment = road.assess(has_validation="validation" in splits) if road.relearns else Assessment(own)
        if is_same and calibrating.stays(parent):
            assessment = Assessment(assessment.answers, parent.novelty)
    direct = scoring.answers(splits, Predictor(None, fit.network, assessment.novelty), plan.exact)
    answers = {name: part for name, part in carried.items() if not part.of.is_stored.all() or name in OWN} | direct
    earlier = Earlier(
        parent.calibration.renamed(renamed, [c for c in becomes if c in dropped]), Earlier.of(parent).unit
    )
    if is_same:
        calibration = calibrating.with_limits_renewed(earlier, assessment)
    else:
        calibration = calibrating.calibrated(fit.learnt_counts, samples.counts, assessment, answers, earlier)

    run = {"settings": plan.as_dict(), "data": None, "parent": parent.id()}
    trained = concluding.assembled(plan, lesson, fit, (assessment.novelty, calibration), run, parent)
    records = Records(
        recording.of_features(trained, direct, plan.exact) | dict(assessment.notes), watch.checkpoint.history
    )
    catalogue = replace(catalogue, answers={**answers, **assessment.answers})
    trained = concluding.concluded(plan, trained, catalogue, fit.remembered, records)
    return concluding.with_metrics(trained, recording.of_run(plan, trained, records.history, 0))


def _carried(
    old: Catalogue, new: Catalogue, are_left: Mapping[str, np.ndarray], stays: np.ndarray
) -> dict[str, Answers]:
    """The saved answers, which still hold for the images and the classes that are left of an unchanged network."""
    sets: dict[str, Samples] = {"": new.samples, **new.measured}
    carried = {}
    for name, answers in old.answers.items():
        if (which := "" if name in OWN else name) in sets:
            left = answers.among(sets[which], are_left[which])
            left = left.select(left.labels >= 0)
            carried[name] = left if stays.all() else replace(left, logits=left.logits[:, stays])
    return {name: answers for name, answers in carried.items() if len(answers)}
