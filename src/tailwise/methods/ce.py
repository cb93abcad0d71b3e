"""Cross-entropy, with and without deferred re-weighting (as in kaidic/LDAM-DRW)."""

from pydantic import Field

from tailwise.engine.schedule import epoch_at
from tailwise.engine.stage import Objective
from tailwise.losses import effective_number_weights
from tailwise.methods.base import Method, Phase, Softmax
from tailwise.methods.objectives import Loss, Reweighted, Supervised
from tailwise.settings import Fraction


class DeferredReweighting(Method):
    """The settings of deferred re-weighting (DRW), which weights classes by their effective number."""

    drw_start: Fraction = 0.8
    drw_beta: float = Field(0.9999, ge=0, lt=1)

    def deferred(self, loss: Loss | None, phase: Phase) -> Objective:
        weights = effective_number_weights(phase.data.counts, self.drw_beta)
        return Reweighted(loss, weights, epoch_at(self.drw_start, phase.settings.epochs))


class CrossEntropy(Method):
    """Plain cross-entropy, which favours the large classes."""

    name = "ce"
    balances = False
    reproduced = True

    def as_softmax(self) -> Softmax:
        return Softmax(adds_prior=False)

    def objective(self, phase: Phase) -> Objective:
        return Supervised()


class CrossEntropyDRW(DeferredReweighting):
    """Cross-entropy, re-weighted towards rare classes in the last fifth of the run."""

    name = "ce-drw"

    def objective(self, phase: Phase) -> Objective:
        return self.deferred(None, phase)
