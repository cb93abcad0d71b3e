"""How a network learns a lesson and is then assessed. This road is a whole network's; a head has a shorter one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from tailwise.catalogue.answers import Answers
from tailwise.catalogue.catalogue import TRIAL
from tailwise.catalogue.samples import Samples
from tailwise.methods.base import Fresh
from tailwise.methods.learner import Fit, Learner, Watch
from tailwise.networks.predictor import Novelty
from tailwise.research import phases, trials
from tailwise.research.lesson import Lesson


@dataclass(frozen=True)
class Assessment:
    """What a road has found out about a network from the model's own samples."""

    answers: Mapping[str, Answers] = field(default_factory=dict)  # from networks that did not learn those images
    novelty: Novelty | None = None
    distances: tuple[np.ndarray, Samples] | None = None  # of images held out from it, if its limits are to be set anew
    owes_nothing_to_history: bool = False
    may_take_back_balance: bool = False
    notes: Mapping[str, Any] = field(default_factory=dict)  # for metrics.json


@dataclass(frozen=True, eq=False)
class Road:
    learner: Learner
    fresh: Fresh
    lesson: Lesson

    stores_embeddings: ClassVar[bool] = False  # which are small enough to keep of every image

    @property
    def relearns(self) -> bool:
        """Whether the network is fitted anew to all the samples, so that it does not matter how they came."""
        return False

    @property
    def validates(self) -> bool:
        """Whether the score is forecast by trials, and not on images that are never learnt."""
        return bool(self.learner.settings.validation and self.learner.settings.refit)

    def digest(self) -> str | None:
        """Of the data, for a resumed run to compare."""
        return phases.phase_of(self.learner, self.lesson).data.digest()

    def fit(self, watch: Watch) -> Fit:
        return phases.learn(self.learner, self.lesson, self.fresh, watch)

    def assess(self, *, has_validation: bool) -> Assessment:
        """`has_validation` says that there are validation images, which make a costly trial needless."""
        answers = (
            trials.held_out(self.learner, self.lesson, self.fresh) if self.validates and not has_validation else None
        )
        return Assessment({TRIAL: answers} if answers else {})
