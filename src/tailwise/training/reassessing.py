"""What is asked of a finished model's trust: its scores on given images, its review, and a new calibration."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from tailwise.audit.review import Doubt, review
from tailwise.common import ranks
from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.data import names
from tailwise.data.decode import Loaded
from tailwise.data.readers import for_scoring
from tailwise.engine.hardware import Hardware
from tailwise.evaluation import calibration
from tailwise.evaluation.answers import Answers, Scored, answer
from tailwise.networks.predictor import Calibration, Predictor
from tailwise.settings import Reading
from tailwise.store.trained import Trained
from tailwise.training import calibrating, cataloguing, encoding, fitting, recording, validating
from tailwise.training.lesson import Lesson, held_rows
from tailwise.training.plan import Plan


def answers_for(
    trained: Trained, data: Any, options: Reading, hardware: Hardware, *, keep_copies: bool = False
) -> tuple[Answers, Loaded]:
    """By the same road as `predict`, with cached embeddings. The model's group column is used if it is there."""
    own = trained.run["settings"]["group_column"]
    is_named = "group_column" in options.model_fields_set
    if not is_named and not str(own).isdecimal():  # a position in another table
        options = options.model_copy(update={"group_column": own})
    listing = for_scoring(data, options, trained.classes, needs_groups=is_named)
    encoder, framing = trained.encoder and trained.encoder.in_float(hardware.precision), trained.network.architecture
    with ranks.apart():  # one rank may ask alone
        scored, loaded = encoding.to_score(listing, trained.classes, options, framing, encoder, hardware)
    if trained.is_shared:
        log.warning("A shared copy cannot tell which images it has learnt. Any among these will flatter it.")
    elif keep_copies:
        scored = replace(scored, is_learnt=bool(cataloguing.are_learnt(scored.images, trained.catalogue).any()))
    else:
        scored = cataloguing.unlearnt(scored, trained.catalogue, "given")
    if not len(scored.images):
        return Answers(scored, torch.zeros(0, len(trained.classes)), torch.zeros(0)), loaded
    return answer(Predictor(None, trained.network, trained.novelty), scored, hardware), loaded


def _as_one_phase(trained: Trained) -> Lesson:
    return Lesson(trained.catalogue, trained.catalogue.is_learnt)


def doubts(trained: Trained, plan: Plan) -> list[Doubt]:
    catalogue = trained.catalogue
    if not any(catalogue.entries["name"]):
        raise TailwiseError(
            "This model dates from format 1, which recorded no names of images. Train it anew to review it."
        )
    lesson, forecast = _as_one_phase(trained), None
    if fitting.has_every_class(catalogue):
        forecast = validating.cross_validate(plan, lesson, validating.Folds.of(plan, lesson))
    answers = forecast.answers if forecast else None
    found = review(catalogue, answers, trained.calibration)
    if answers is None:
        reason = "Finding doubtful labels needs embeddings of several images of each class: train with --recipe frozen."
        if not found:
            raise TailwiseError(reason)
        log.warning(f"Only conflicts are listed. {reason}")
    elif unseen := int(catalogue.counts.sum() - np.count_nonzero(answers.of.images.entries["name"])):
        log.warning(
            f"{unseen:,} images are not reviewed: they are all that their class has, or the memory had no room for "
            "them, or they date from format 1."
        )
    return found


def calibrated(trained: Trained, plan: Plan, data: Any, options: Reading, recalls: Mapping[str, float]) -> Trained:
    """Operating points that the model has, and that `recalls` do not name, are set anew too."""
    wanted = {name: point.recall for name, point in trained.calibration.operating_points.items()}
    for given, recall in recalls.items():
        if not 0 <= recall < 1:
            raise TailwiseError(f"A recall must lie below 1, such as 0.95, and not be {recall:g}. 0 removes it.")
        wanted[names.one_of(trained.classes, given)] = recall
    wanted = {name: recall for name, recall in wanted.items() if recall}
    if data is None:
        result, answers, originals = *_on_own_images(trained, plan), []
    else:
        answers, loaded = answers_for(trained, data, options, plan.exact)
        if not len(answers.labels):
            raise TailwiseError("The model has learnt all of those images. Pass others, or leave DATA out.")
        own = trained.calibration
        if own.limit and trained.novelty:
            own = calibration.with_limits(own, answers.distances.numpy(), answers.of.images, trained.novelty)
        result, originals = replace(trained, calibration=own.model_copy(update={"is_from_user": True})), [loaded]
    only_removes = data is None and bool(recalls) and not any(recalls.values())
    if answers is None and not only_removes:
        raise TailwiseError("This model has no images that it has not learnt. Pass some labelled ones as DATA.")

    own = result.calibration
    if answers and (data is not None or not recalls or not own.is_from_user):
        if temperature := calibration.temperature(answers, own):
            own = own.model_copy(update={"temperature": temperature, "is_from_user": data is not None})
        elif not recalls:
            raise TailwiseError("Calibrating needs ten images or more, from over half of the classes.")
        elif not only_removes:
            log.warning("The images are too few, or of too few classes, to fit the confidence. It stays as it was.")
    if only_removes or answers is None:  # the other points lose nothing by it
        points = {name: point for name, point in trained.calibration.operating_points.items() if name in wanted}
        own = own.model_copy(update={"operating_points": points, "temperature": trained.calibration.temperature})
    else:
        own = _with_recalls(own, answers, trained.catalogue.counts, wanted)
    return _recorded(trained, replace(result, calibration=own), plan, answers, originals)


def _with_recalls(own: Calibration, answers: Answers, counts: np.ndarray, wanted: Mapping[str, float]) -> Calibration:
    for name, recall in wanted.items():
        if reason := calibration.shortfall(answers.of.images.sizes[name], name, recall):
            raise TailwiseError(f"Too few images: {reason}. Pass more as DATA, or ask for a lower recall.")
    try:
        return calibration.with_recalls(own, answers, counts, wanted)
    except TailwiseError as error:
        raise TailwiseError(f"{error} Lower one, or leave it out.") from error


def _on_own_images(trained: Trained, plan: Plan) -> tuple[Trained, Answers | None]:
    """The model with its rule for unknown fitted anew, and its answers for images that it did not learn."""
    lesson, catalogue = _as_one_phase(trained), trained.catalogue
    if fitting.has_every_class(catalogue):
        dealt = validating.Folds.of(plan, lesson)
        if not calibrating.stays(trained) and (novelty := calibrating.novelty_of(catalogue, plan)):
            sources = [dealt.fair_distances(catalogue)]
            own = calibrating.with_limits(trained.calibration, novelty, sources, trained, keep=True)
            trained = replace(trained, novelty=novelty, calibration=own)
        # Fresh heads stand in only for a head that was itself learnt afresh.
        is_fresh = trained.phases == 1 or plan.method.relearns_head()
        of_all = validating.cross_validate(plan, lesson, dealt) if is_fresh else None
        if forecast := of_all and of_all.without_adapted(catalogue):
            return trained, validating.to_report(plan, lesson, dealt, forecast.answers)
    if len(held := held_rows(catalogue)):
        return trained, answer(Predictor(None, trained.network, trained.novelty), Scored(held), plan.exact)
    return trained, None


def _recorded(before: Trained, after: Trained, plan: Plan, answers: Answers | None, originals: list[Loaded]) -> Trained:
    """Scores that the new rule would not repeat are left out."""
    old, new = before.decision(), after.decision()
    is_same = bool(old.limits.allclose(new.limits) and not (old.boosts.any() or new.boosts.any()))
    stale = {"operating_points", *(() if is_same else ("test", "validation", "curves", "best_test_epoch", "extension"))}
    stale |= {"refit"} if originals else set()
    metrics = {name: value for name, value in before.records.metrics.items() if name not in stale}
    metrics, mistakes = metrics or recording.of_run(plan, before, [], 0), before.records.mistakes
    if answers:
        metrics |= recording.of_answers(after, {"validation": answers})
    if "test" not in metrics:
        mistakes = recording.mistakes(after, answers, originals) if answers else []
    return replace(after, records=replace(before.records, metrics=metrics, mistakes=mistakes))
