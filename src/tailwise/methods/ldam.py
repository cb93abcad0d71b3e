"""Label-distribution-aware margins, with and without deferred re-weighting (as in kaidic/LDAM-DRW)."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from tailwise.engine.stage import Objective
from tailwise.losses import LDAMLoss
from tailwise.methods.base import Method, Phase
from tailwise.methods.ce import DeferredReweighting
from tailwise.methods.objectives import Supervised
from tailwise.networks.outputs import COSINE_SCALE


class LDAM(Method):
    """A cosine head, with wider margins for rarer classes."""

    name = "ldam"
    defaults: ClassVar[Mapping[str, Any]] = {"head": "cosine"}
    heads = ("cosine",)
    balances = False

    max_margin: float = Field(0.5, ge=0)

    def loss(self, phase: Phase) -> LDAMLoss:
        return LDAMLoss(phase.data.counts, max_margin=self.max_margin, scale=COSINE_SCALE, reduction="none")

    def objective(self, phase: Phase) -> Objective:
        return Supervised(self.loss(phase))


class LDAMDRW(LDAM, DeferredReweighting):
    """LDAM, re-weighted towards rare classes in the last fifth of the run."""

    name = "ldam-drw"
    balances = True
    reproduced = True

    def objective(self, phase: Phase) -> Objective:
        return self.deferred(self.loss(phase), phase)
