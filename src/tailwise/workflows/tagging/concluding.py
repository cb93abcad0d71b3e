"""From a catalogue to a saved model of several labels: fit, calibrate, score and record."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tailwise import memory
from tailwise.catalogue.answers import Answers
from tailwise.catalogue.catalogue import FOLDS, MEASURED, Catalogue
from tailwise.common.errors import TailwiseError, some
from tailwise.common.lazy import ready
from tailwise.data.tags import NO, UNASKED, YES
from tailwise.metrics.scores import main_split
from tailwise.networks.predictor import Calibration, OperatingPoint, Predictor
from tailwise.store.destination import Destination
from tailwise.store.records import Records
from tailwise.store.trained import Trained
from tailwise.trust import calibration, cutoffs, doubts
from tailwise.trust.cutoffs import Held
from tailwise.workflows.steps import concluding, pictures, recording, resolving
from tailwise.workflows.steps.plan import Plan
from tailwise.workflows.tagging import fitting, judging

_SHOWN = 24
_NOTE = "The validation scores are from a cross-validation, on which the thresholds were also set."


def check(plan: Plan, parent: Trained | None = None) -> None:
    """Refuse what is for one label an image."""
    settings = plan.main.settings
    if not plan.fixed:
        raise TailwiseError(
            "The recipes that train a whole network take one label an image. Use auto, frozen or adapt."
        )
    unused = plan.given & {"method", "head", "rebalance", "imbalance", "classes", "reserve", "memory_budget", "solver"}
    unused |= {"memory"} & plan.given if settings.memory else set()
    unused |= {name for name in ("augment", "mix") if getattr(settings, name) not in ("none", "randaugment")}
    unused |= set() if plan.adapters else plan.given & resolving.OF_STEPS
    if parent and settings.method == (parent.run["settings"]["head_settings"] or parent.run["settings"])["method"]:
        unused -= {"method"}
    if unused:
        raise TailwiseError(f"With several labels an image, there is no use for {some(sorted(unused))}. Leave it out.")
    if parent and not parent.catalogue.samples.is_stored.any():
        raise TailwiseError(
            "This model has kept no embeddings (memory=0), and several labels cannot change without them."
        )


def concluded(
    plan: Plan,
    catalogue: Catalogue,
    parent: Trained | None,
    destination: Destination,
    run: dict[str, Any],
    *,
    was: Mapping[str, str],
    recalls: Mapping[str, float],
    history: Sequence[dict[str, Any]] = (),
    recalibrates: bool = False,
) -> Trained:
    """`was` has the labels' names in the `parent`. An unchanged one keeps its rule, unless it `recalibrates`."""
    samples, classes = catalogue.samples, catalogue.samples.classes
    counts, others = ((samples.states == kind).sum(0) for kind in (YES, NO))
    for name in np.array(classes, dtype=object)[(counts == 0) | (others == 0)]:
        raise TailwiseError(
            f"The label {name!r} needs images that have it and images that do not. Add some, or leave it out with "
            + ("`tailwise edit --drop`." if name in was else "--ignore-label.")
        )
    catalogue = fitting.with_texts(plan, catalogue)
    fit = fitting.fit(plan, catalogue, parent, was)
    predictor, answers = Predictor(None, fit.network, fit.novelty), {FOLDS: fit.answers}
    measured = {name: replace(images, classes=classes) for name, images in catalogue.measured.items()}
    for name, images in measured.items():
        if len(found := judging.answers(predictor, images, samples, plan.exact, keep_copies=plan.settings.keep_copies)):
            answers[name] = found
    limit = fit.limit and max(
        [fit.limit, *(np.quantile(answers[s].distances, 0.99) for s in {"calibration"} & {*answers})]
    )
    unseen = [judging.fair(fit.answers), *(answers[name] for name in ("validation", "calibration") if name in answers)]
    held = [_held(answers.get("calibration"), unseen, label, limit) for label in range(len(classes))]
    rules = dict(zip(classes, cutoffs.rules(held, (counts / (counts + others)).tolist()), strict=True))
    if parent and not recalibrates:
        rules |= {name: parent.calibration.labels[was[name]] for name in fit.unchanged}
    points = {}
    for name, recall in recalls.items():
        if reason := calibration.shortfall(int(held[classes.index(name)].has.sum()), name, recall):
            raise TailwiseError(
                f"Too few images: {reason}. Give `tailwise calibrate` more as DATA, or a lower recall or 0."
            )
        points[name] = OperatingPoint(
            recall=recall, boost=cutoffs.boost(held[classes.index(name)], rules[name], recall)
        )
    arrivals = dict(zip(parent.classes, parent.arrivals.tolist(), strict=True)) if parent else {}
    phases = max(int(samples["phase"].max()), parent.phases + (not was.keys() >= {*classes}) if parent else 1)
    trained = Trained(
        plan.encoder,
        fit.network,
        fit.novelty,
        Calibration(limit=limit, labels=rules, operating_points=points, is_from_user="calibration" in answers),
        classes,
        counts,
        np.zeros_like(counts),
        np.array([arrivals.get(was.get(name, ""), phases) for name in classes]),
        phases,
        run,
        Records(history=list(history)),
        ready(catalogue),
        folder=parent.folder if parent else None,
        stamps=parent.stamps if parent else (),
        origin=parent.origin if parent else plan.origin,
    )
    trained = _recorded(plan, trained, replace(catalogue, measured=measured, answers=answers))
    new = len(samples) - (len(parent.catalogue.samples) if parent else 0)
    trained = concluding.with_metrics(trained, recording.of_run(plan, trained, history, max(0, new)))
    return concluding.reported(concluding.saved(trained, destination), destination)


def _held(mine: Answers | None, unseen: Sequence[Answers], label: int, limit: float | None) -> Held:
    """The user's calibration images, if they have enough of it; or else all that are held out for validation."""

    def of(part: Answers) -> Held:
        states, logits = part.of.states[part.rows, label], part.logits[:, label]
        asked = (states != UNASKED) & ~np.isnan(logits)
        return Held(logits[asked], states[asked] == YES, part.distances[asked] > (limit or np.inf))

    if mine and (own := of(mine)).has.sum() >= cutoffs.FEWEST:
        return own
    return Held(*map(np.concatenate, zip(*map(of, unseen), strict=True)))


def _recorded(plan: Plan, trained: Trained, catalogue: Catalogue) -> Trained:
    answers, decision, samples = catalogue.answers, trained.decision(), catalogue.samples
    splits = {"validation": judging.fair(answers[FOLDS])} | {
        name: answers[name] for name in MEASURED if name in answers
    }
    metrics: dict[str, Any] = {name: judging.scores(part, decision, trained.counts) for name, part in splits.items()}
    metrics |= {"images": len(samples)} | ({} if "validation" in answers else {"refit": {"note": _NOTE}})
    if points := trained.calibration.operating_points:
        split = "calibration" if "calibration" in splits else "validation"
        plain = replace(trained, calibration=trained.calibration.model_copy(update={"operating_points": {}})).decision()
        before, after = judging.scores(splits[split], plain, trained.counts)["classes"], metrics[split]["classes"]
        metrics["operating_points"] = {
            name: {"target": point.recall, "before": before[name], "after": after[name]}
            for name, point in points.items()
        }
    mistakes = judging.mistakes(trained, splits[main_split(splits) or "validation"], _SHOWN)
    doubted = {(doubts.unstamped(one.id) or (b"",))[0]: one for one in judging.review(trained, catalogue, 5 * _SHOWN)}
    keeps, framing = memory.quota(plan.settings, 2) > 0, trained.network.architecture
    thumbnails = pictures.thumbnails(catalogue, [*mistakes, *doubted], framing, spare=keeps)
    records = Records(
        metrics,
        trained.records.history,
        [row | {"thumbnail": thumbnails.get(own, "")} for own, row in mistakes.items()],
        [one._asdict() | {"thumbnail": thumbnails.get(own, "")} for own, one in list(doubted.items())[:_SHOWN]],
    )
    if not keeps:
        return replace(
            trained.with_catalogue(Catalogue(samples.keeping(np.arange(0)), catalogue.decisions)), records=records
        )
    specimens = pictures.specimens(samples.by_rarest(), catalogue.specimens, framing)
    sets = {name: part.keeping(part["slot"]) for name, part in {FOLDS: samples, **catalogue.measured}.items()}
    answers = {name: replace(part, of=sets[name]) for name, part in answers.items()}
    kept = Catalogue(sets.pop(FOLDS), catalogue.decisions, sets, answers, thumbnails, specimens, catalogue.texts)
    return replace(trained.with_catalogue(kept), records=records)
