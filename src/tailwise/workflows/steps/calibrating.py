"""Calibrating a new network: the limits for unknown images, the balance, the temperature and the operating points."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from tailwise.catalogue.answers import Answers
from tailwise.catalogue.samples import Samples
from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.networks.predictor import Calibration, Novelty
from tailwise.research.road import Assessment
from tailwise.store.trained import Trained
from tailwise.trust import balance, calibration, validation


class Earlier(NamedTuple):
    """The calibration of the model before, under the classes' new names."""

    calibration: Calibration
    unit: float  # of its distances

    @classmethod
    def of(cls, parent: Trained) -> "Earlier":
        return cls(parent.calibration, parent.novelty.unit if parent.novelty else 1)


def stays(parent: Trained) -> bool:
    """Whether its rule for unknown is better left as it is, being from more images than its memory holds."""
    samples = parent.catalogue.samples
    return bool(parent.novelty and parent.calibration.limit) and not samples.is_stored[samples.is_learnt].all()


def calibrated(
    learnt_counts: tuple[int, ...],
    counts: np.ndarray,
    assessment: Assessment,
    direct: Mapping[str, Answers],
    earlier: Earlier | None = None,
) -> Calibration:
    """From the road's `assessment`, and from the network's own answers for any validation and calibration images."""
    forecast, given, mine = validation.forecast(assessment.answers), direct.get("validation"), direct.get("calibration")
    unseen, own = given or (forecast and forecast.own), Calibration(learnt_counts=learnt_counts)
    before, fitted = earlier and earlier.calibration, mine and calibration.temperature(mine, own)
    if assessment.novelty and assessment.distances:
        sources = [assessment.distances, *((part.distances, part.samples) for part in (given, mine) if part)]
        is_carried = before and before.is_from_user and not fitted
        own = with_limits(own, assessment.novelty, sources, earlier if is_carried else None)
    if unseen and assessment.may_take_back_balance and not learnt_counts:
        own = _with_balance(
            own, list(forecast.kinds.values()) if forecast and forecast.kinds and not given else [unseen], counts
        )
    if fitted:
        own = own.model_copy(update={"temperature": fitted, "is_from_user": True})
    elif before and before.is_from_user:
        log.info("The confidence stays as you calibrated it. After a large change, run `tailwise calibrate` again.")
        own = own.model_copy(update={"temperature": before.temperature, "is_from_user": True})
    else:  # where the answers are too few, a network that has a history keeps its temperature
        usual = before.temperature if before and not assessment.owes_nothing_to_history else 1.0
        own = own.model_copy(update={"temperature": (unseen and calibration.temperature(unseen, own)) or usual})
    return _with_points(own, recalls_of(before), for_points(recalls_of(before), mine, unseen), counts)


def with_limits(
    own: Calibration, rule: Novelty, sources: Iterable[tuple[np.ndarray, Samples]], earlier: Earlier | None
) -> Calibration:
    """The widest that any of the `sources` of distances calls for, and none narrower than the `earlier` ones."""
    own = own.model_copy(update={"limit": None, "class_limits": {}})
    for distances, images in sources:
        own = calibration.with_limits(own, distances, images, rule)
    if own.limit is None:
        log.warning("Under ten images can be held out, so this model cannot tell what is unknown, and always answers.")
    if earlier is None:
        return own
    given, unit = earlier
    return own.widened((given.limit or 0) / unit, {name: limit / unit for name, limit in given.class_limits.items()})


def with_limits_renewed(earlier: Earlier, assessment: Assessment) -> Calibration:
    """For a network that stays as it is, where the `assessment` has fitted its rule for unknown anew."""
    own, unit = earlier
    if assessment.novelty is None:
        return own.model_copy(update={"limit": None, "class_limits": {}})
    if assessment.distances is None:
        return own
    # A limit on another scale may be from a covariance of next to nothing. It stays only if something rests on it.
    is_kept = abs(unit - 1) < 1e-4 or own.is_from_user or own.operating_points
    return with_limits(own, assessment.novelty, [assessment.distances], earlier if is_kept else None)


def _with_balance(own: Calibration, forecasts: list[Answers], counts: np.ndarray) -> Calibration:
    """New scenes alone would overstate what the large classes lose, and more photos like these might understate it."""
    if share := float(np.mean([balance.prior_share(one.logits, one.labels, counts) for one in forecasts])):
        log.info(
            f"The smallest classes drew in held-out images of the others, so {share:.0%} of the correction for the "
            "classes' sizes is taken back. `--prior uniform` applies all of it."
        )
    return own.model_copy(update={"prior_share": share})


def recalls_of(own: Calibration | None) -> dict[str, float]:
    return {name: point.recall for name, point in own.operating_points.items()} if own else {}


def shortfall(recalls: Mapping[str, float], counts: Mapping[str, int]) -> str | None:
    """Why so many images of each class cannot check those recalls, if they cannot."""
    return next(
        filter(None, (calibration.shortfall(counts.get(c, 0), c, recall) for c, recall in recalls.items())), None
    )


def for_points(recalls: Mapping[str, float], mine: Answers | None, otherwise: Answers | None) -> Answers | None:
    """Operating points are set on the user's calibration images, as long as those are enough."""
    return mine if mine and not shortfall(recalls, mine.samples.sizes) else otherwise


def check_points(earlier: Calibration, *counts: Mapping[str, int]) -> None:
    """Refuse a change after which no set of images, with at most so many of each class, can check the points."""
    if all(reasons := [shortfall(recalls_of(earlier), sizes) for sizes in counts]):
        raise _lost(f"Too few images: {reasons[0]}.")


def _with_points(
    own: Calibration, recalls: Mapping[str, float], answers: Answers | None, counts: np.ndarray
) -> Calibration:
    if not recalls:
        return own
    if reason := shortfall(recalls, answers.samples.sizes if answers else {}):
        raise _lost(f"Too few images: {reason}.")
    assert answers is not None
    log.info("The model's operating points are set anew.")
    try:
        return calibration.with_recalls(own, answers, counts, recalls)
    except TailwiseError as error:
        raise _lost(str(error)) from error


def _lost(reason: str) -> TailwiseError:
    return TailwiseError(
        f"This change would lose an operating point. {reason} Remove it first with `tailwise calibrate MODEL --recall "
        "CLASS 0 --out OTHER`, change that model, and then set it again on images of your own."
    )
