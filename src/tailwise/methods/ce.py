"""Cross-entropy, with and without deferred re-weighting (as in kaidic/LDAM-DRW)."""

from tailwise.engine.stage import Objective
from tailwise.methods.base import Method, Phase
from tailwise.methods.objectives import DeferredReweighting, Supervised


class CrossEntropy(Method):
    """Plain cross-entropy, which favours the large classes."""

    name = "ce"
    balances = False

    def objective(self, phase: Phase) -> Objective:
        return Supervised()


class CrossEntropyDRW(DeferredReweighting):
    """Cross-entropy, re-weighted towards rare classes in the last fifth of the run."""

    name = "ce-drw"

    def objective(self, phase: Phase) -> Objective:
        return self.deferred(None, phase)
