"""Step 7: the temperature, the limits for unknown images, the balance of the classes, and the operating points."""

from collections.abc import Iterable, Mapping

import numpy as np

from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.data import copies
from tailwise.data.catalogue import Catalogue
from tailwise.evaluation import balance, calibration, novelty
from tailwise.evaluation.answers import Answers
from tailwise.networks.predictor import Calibration, Novelty
from tailwise.store.trained import Trained
from tailwise.training import fitting
from tailwise.training.plan import Plan


def for_novelty(learnt: Catalogue) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The arguments of `novelty.fit`, from rows that are all stored."""
    return learnt.examples().values(), learnt.labels, novelty.in_spread(learnt.labels, copies.pictures_by_class(learnt))


def novelty_of(catalogue: Catalogue, plan: Plan) -> Novelty | None:
    """Without embeddings of some class, its images would all seem unknown."""
    if plan.settings.always_answer or not fitting.has_every_class(catalogue):
        return None
    return novelty.fit(*for_novelty(fitting.in_own_order(catalogue)))


def stays(parent: Trained) -> bool:
    """Whether its rule for unknown is better left as it is, being from more images than its memory holds."""
    return (
        bool(parent.novelty and parent.calibration.limit)
        and not parent.catalogue.is_stored[parent.catalogue.is_learnt].all()
    )


def with_limits(
    own: Calibration,
    rule: Novelty,
    sources: Iterable[tuple[np.ndarray, Catalogue]],
    earlier: Trained | None,
    *,
    keep: bool = False,
) -> Calibration:
    """The widest that any of the `sources` of distances calls for.

    None is narrower than the `earlier` model's, if the user fitted those or they are to `keep`.
    """
    own = own.model_copy(update={"limit": None, "class_limits": {}})
    for distances, images in sources:
        own = calibration.with_limits(own, distances, images, rule)
    if own.limit is None:
        log.warning("Under ten images can be held out, so this model cannot tell what is unknown, and always answers.")
    if earlier is None or earlier.novelty is None:
        return own
    given, unit = earlier.calibration, earlier.novelty.unit
    # A limit on another scale may be from a covariance of next to nothing. It stays only if something rests on it.
    if given.is_from_user or (keep and (unit == 1 or given.operating_points)):
        return own.widened(
            (given.limit or 0) / unit, {name: limit / unit for name, limit in given.class_limits.items()}
        )
    return own


def with_balance(own: Calibration, plan: Plan, answers: Answers | None, counts: np.ndarray) -> Calibration:
    """Only for a head that has corrected its logits for the sizes of the classes."""
    if answers is None or not plan.encoder or own.learnt_counts or plan.method.has_own_rule:
        return own
    # New scenes alone would overstate what the large classes lose, and more photos like these might understate it.
    both = [
        balance.prior_share(one.logits.numpy(), one.labels, counts) for one in answers.forecasts.values() or [answers]
    ]
    if share := sum(both) / len(both):
        log.info(
            f"The smallest classes drew in held-out images of the others, so {share:.0%} of the correction for the "
            "classes' sizes is taken back. `--prior uniform` applies all of it."
        )
    return own.model_copy(update={"prior_share": share})


def with_temperature(
    own: Calibration, earlier: Calibration | None, answers: Answers | None, *, is_own: bool
) -> Calibration:
    """Where the answers are too few, the `earlier` temperature stands in unless the network `is_own`."""
    if earlier and earlier.is_from_user:
        log.info("The confidence stays as you calibrated it. After a large change, run `tailwise calibrate` again.")
        return own.model_copy(update={"temperature": earlier.temperature, "is_from_user": True})
    fitted = answers and calibration.temperature(answers, own)
    return own.model_copy(update={"temperature": fitted or (earlier.temperature if earlier and not is_own else 1.0)})


def check_points(earlier: Calibration, counts: Mapping[str, int]) -> None:
    """Refuse a change after which at most so many images of each class can check an operating point."""
    for name, point in earlier.operating_points.items():
        if reason := calibration.shortfall(counts.get(name, 0), name, point.recall):
            raise _lost(f"Too few images: {reason}.")


def with_points(
    own: Calibration, earlier: Calibration | None, answers: Answers | None, counts: np.ndarray
) -> Calibration:
    """With the `earlier` model's operating points, set anew."""
    if earlier is None or not (recalls := {name: point.recall for name, point in earlier.operating_points.items()}):
        return own
    check_points(earlier, answers.of.images.sizes if answers else {})
    assert answers is not None
    log.info("The model's operating points are set anew, on the validation images.")
    try:
        return calibration.with_recalls(own, answers, counts, recalls)
    except TailwiseError as error:
        raise _lost(str(error)) from error


def _lost(reason: str) -> TailwiseError:
    return TailwiseError(
        f"This change would lose an operating point. {reason} Remove it first with `tailwise calibrate MODEL --recall "
        "CLASS 0 --out OTHER`, change that model, and then set it again on images of your own."
    )
