"""What is asked of a finished model's trust: its scores on given images, its review, and a new calibration."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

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
from tailwise.networks.predictor import Predictor
from tailwise.settings import Reading
from tailwise.store.trained import Trained
from tailwise.training import calibrating, cataloguing, encoding, fitting, recording, validating
from tailwise.training.lesson import Lesson, held_rows
from tailwise.training.plan import Plan


def answers_for(
    trained: Trained, data: Any, options: Reading, hardware: Hardware, *, keep_copies: bool = False
) -> tuple[Answers, Loaded]:
    """By the same road as `predict`, with the embeddings from the cache."""
    listing, framing = for_scoring(data, options, trained.classes), trained.network.architecture
    encoder = trained.encoder and trained.encoder.in_float(hardware.precision)
    with ranks.apart():  # one rank may ask alone
        scored, loaded = encoding.to_score(listing, trained.classes, options, framing, encoder, hardware)
    if trained.is_shared:
        log.warning("A shared copy cannot tell which images it has learnt. Any among these will flatter it.")
    elif not keep_copies:
        scored = cataloguing.unlearnt(scored, trained.catalogue, "given")
    return answer(Predictor(None, trained.network, trained.novelty), scored, hardware), loaded


def _cross_validated(trained: Trained, plan: Plan) -> validating.Forecast | None:
    if not fitting.has_every_class(trained.catalogue):
        return None
    lesson = Lesson(trained.catalogue, trained.catalogue.is_learnt)
    return validating.cross_validate(plan, lesson, validating.Folds.of(plan, lesson))


def doubts(trained: Trained, plan: Plan) -> list[Doubt]:
    catalogue = trained.catalogue
    if not any(catalogue.entries["name"]):
        raise TailwiseError(
            "This model dates from format 1, which recorded no names of images. Train it anew to review it."
        )
    forecast = _cross_validated(trained, plan)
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
    answers, originals = _unseen(trained, plan, data, options)
    for name, recall in wanted.items():
        if reason := calibration.shortfall(answers, name, recall):
            raise TailwiseError(f"Too few images: {reason}. Pass more as DATA, or ask for a lower recall.")
    temperature = calibration.temperature(answers, trained.calibration)
    if temperature is None and not recalls:
        raise TailwiseError("Calibrating needs ten images or more, from over half of the classes.")
    if temperature is None:
        log.warning("The images are too few, or of too few classes, to fit the confidence. It stays as it was.")
    own = trained.calibration
    limit = own.limit and max(own.limit, calibrating.limit(answers.distances.numpy()) or 0)
    own = own.model_copy(
        update={"temperature": temperature or own.temperature, "limit": limit, "is_from_user": data is not None}
    )
    result = replace(trained, calibration=calibration.with_recalls(own, answers, wanted))

    stale = {"operating_points", "test", "best_test_epoch", "extension"} if wanted or own.operating_points else set()
    stale |= {"refit"} if data is not None else set()
    metrics = {name: value for name, value in trained.records.metrics.items() if name not in stale}
    metrics = (metrics or recording.of_run(plan, trained, [], 0)) | recording.of_answers(
        result, {"validation": answers}
    )
    mistakes = trained.records.mistakes if "test" in metrics else recording.mistakes(result, answers, originals)
    return replace(result, records=replace(trained.records, metrics=metrics, mistakes=mistakes))


def _unseen(trained: Trained, plan: Plan, data: Any, options: Reading) -> tuple[Answers, list[Loaded]]:
    if data is not None:
        given, loaded = answers_for(trained, data, options, plan.exact)
        if given.of.is_learnt:
            raise TailwiseError("The model has learnt all of those images. Pass others, or leave DATA out.")
        return given, [loaded]
    # Fresh heads stand in only for a head that was itself learnt afresh.
    of_all = _cross_validated(trained, plan) if trained.phases == 1 or plan.method.relearns_head() else None
    if forecast := of_all and of_all.without_adapted(trained.catalogue):
        return forecast.answers, []
    if len(held := held_rows(trained.catalogue)):
        return answer(Predictor(None, trained.network, trained.novelty), Scored(held), plan.exact), []
    raise TailwiseError("This model has no images that it has not learnt. Pass some labelled ones as DATA.")
