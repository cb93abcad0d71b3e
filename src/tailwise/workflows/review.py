"""`tailwise review`: the training labels that deserve a second look, from the answers that the model has saved."""

from dataclasses import replace

import numpy as np

from tailwise.catalogue.catalogue import FOLDS, Catalogue
from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.settings import Runtime
from tailwise.store.migrations import nameless
from tailwise.store.trained import Trained
from tailwise.trust import doubts
from tailwise.trust.doubts import Doubt


def review(trained: Trained, runtime: Runtime, limit: int | None = None) -> list[Doubt]:
    if limit is not None and limit < 1:
        raise TailwiseError(f"The limit must be 1 or more, not {limit}.")
    if trained.has_several_labels:
        from tailwise.workflows.tagging import judging

        if FOLDS not in trained.catalogue.answers:
            raise TailwiseError("This model has kept no answers (memory=0), so it has no labels to doubt.")
        return judging.review(trained, trained.catalogue, limit)
    nameless.check_review(trained.catalogue.samples)
    catalogue = trained.catalogue if FOLDS in trained.catalogue.answers else _cross_validated(trained, runtime)
    found, answers = doubts.review(catalogue, trained.calibration, limit), catalogue.answers.get(FOLDS)
    if answers is None:
        reason = "Finding doubtful labels needs embeddings of several images of each class: train with --recipe frozen."
        if not found:
            raise TailwiseError(reason)
        log.warning(f"Only conflicts are listed. {reason}")
    elif unseen := int(trained.counts.sum() - np.count_nonzero(answers.of["name"][answers.rows])):
        log.warning(
            f"{unseen:,} images are not reviewed: they are all that their class has, or the model has no name or no "
            "embedding of them."
        )
    return found


def _cross_validated(trained: Trained, runtime: Runtime) -> Catalogue:
    """For a model that has saved no cross-validation."""
    from tailwise.workflows.steps import learning, resolving

    road = learning.refit_of(trained, resolving.for_editing(trained, runtime))
    return replace(trained.catalogue, answers=road.cross_validated(twice=False) if road else {})
