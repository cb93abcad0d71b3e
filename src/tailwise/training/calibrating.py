"""Step 7: the temperature, the limit for unknown images, and the operating points."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.data.catalogue import Catalogue
from tailwise.evaluation import calibration, novelty
from tailwise.evaluation.answers import Answers
from tailwise.networks.predictor import Calibration, Novelty
from tailwise.training import fitting


def novelty_of(catalogue: Catalogue) -> Novelty | None:
    """Without embeddings of some class, its images would all seem unknown."""
    if not fitting.has_every_class(catalogue):
        return None
    examples = fitting.in_own_order(catalogue).examples()
    return novelty.fit(examples.values(), examples.labels)


def limit(*distances: np.ndarray) -> float | None:
    """The most lenient of the limits that several sets of images call for."""
    return max(filter(None, map(novelty.limit, distances)), default=None)


def calibrate(
    own: Calibration,
    earlier: Calibration | None,
    answers: Answers | None,
    recalls: Mapping[str, float],
    *,
    is_own: bool,
) -> Calibration:
    """`own` with a temperature, and with the `recalls` that the `earlier` model had.

    Where the answers are too few, the earlier temperature stands in unless the network `is_own`.
    """
    fitted = answers and calibration.temperature(answers, own)
    changes: dict[str, Any] = {"temperature": fitted or (earlier.temperature if earlier and not is_own else 1.0)}
    if earlier and earlier.is_from_user:
        log.info("The confidence stays as you calibrated it. After a large change, run `tailwise calibrate` again.")
        wider = own.limit and max(own.limit, earlier.limit or 0)
        changes = {"temperature": earlier.temperature, "limit": wider, "is_from_user": True}
    result = own.model_copy(update=changes)
    kept = {}
    for name, recall in recalls.items():
        if reason := calibration.shortfall(answers, name, recall):
            log.warning(f"Dropping an operating point: {reason}. Set it again with `tailwise calibrate`.")
        else:
            kept[name] = recall
    if not kept or answers is None:
        return result
    log.info("The model's operating points are set anew, on the validation images.")
    try:
        return calibration.with_recalls(result, answers, kept)
    except TailwiseError as error:
        log.warning(f"Dropping the operating points. {error}")
        return result
