"""The incremental baselines: cross-entropy over all classes seen, on none, some or all of the old images."""

from tailwise.engine.stage import Objective, Stage
from tailwise.losses import BalancedSoftmaxLoss
from tailwise.methods.base import Method, Phase
from tailwise.methods.objectives import Supervised


class Naive(Method):
    """Learns from the new images alone, and forgets."""

    name = "naive"
    balances = False
    uses_memory = False
    incremental = True

    def stage(self, phase: Phase) -> Stage:
        # Over all logits. FACIL and PyCIL take the new logits only, which forgets less.
        return Stage(phase.network(), phase.new, Supervised(), phase.settings)


class Replay(Method):
    """Learns from the new images and the exemplars."""

    name = "replay"
    incremental = True

    regularised_softmax: bool = False

    def is_balanced(self, later: bool) -> bool:
        return self.regularised_softmax

    def objective(self, phase: Phase) -> Objective:
        if self.regularised_softmax:
            return Supervised(BalancedSoftmaxLoss(phase.data.counts, reduction="none"))
        return Supervised()


class Joint(Replay):
    """Keeps every image, and learns from all of them in every phase."""

    name = "joint"
    keeps_everything = True
