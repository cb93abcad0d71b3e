"""Balanced Softmax, as in sumyeongahn/CUDA_LTR: no special sampler, and raw logits at prediction."""

from tailwise.engine.stage import Objective
from tailwise.losses import BalancedSoftmaxLoss
from tailwise.methods.base import Method, Phase, Softmax
from tailwise.methods.objectives import Supervised


class BalancedSoftmax(Method):
    """Cross-entropy corrected for the class prior."""

    name = "balanced-softmax"
    reproduced = True

    def as_softmax(self) -> Softmax:
        return Softmax(adds_prior=True)

    def objective(self, phase: Phase) -> Objective:
        return Supervised(BalancedSoftmaxLoss(phase.data.counts, reduction="none"))
