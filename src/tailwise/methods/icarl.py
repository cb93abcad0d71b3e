"""iCaRL (Rebuffi et al.) as in xialeiliu/Long-Tailed-CIL, but on the recipe's schedule and not on plateaus."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tailwise.common.errors import TailwiseError
from tailwise.data.examples import Examples
from tailwise.engine.stage import Objective
from tailwise.methods.base import Embed, Incremental, Phase
from tailwise.methods.objectives import Distilling
from tailwise.networks.classifier import Classifier
from tailwise.networks.rules import NearestMean
from tailwise.settings import Settings


def _binary(logits: Tensor, taught: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, taught.sigmoid(), reduction="sum") / len(logits)


class ICaRL(Incremental):
    """Replay with distillation; it predicts the class whose exemplars' mean is nearest."""

    name = "icarl"
    has_own_rule = True
    balances = True

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if not (settings.memory or settings.memory_budget):
            raise TailwiseError("The method icarl predicts from its exemplars, so it needs a memory.")

    def objective(self, phase: Phase) -> Objective:
        phase.need_every_class("The method icarl")
        return Distilling(1, penalty=_binary)

    def fit_rule(self, network: Classifier, phase: Phase, remembered: Examples, embed: Embed) -> None:
        network.rule = rule = NearestMean(len(remembered.classes), network.encoder.width)
        rule.means.index_add_(0, torch.from_numpy(remembered.labels), F.normalize(embed(remembered)).cpu())
