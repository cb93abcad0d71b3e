"""The objective that most methods share: a per-image loss on the logits, perhaps re-weighted late."""

import torch
from pydantic import Field
from torch import Tensor, nn

from tailwise.engine.schedule import epoch_at
from tailwise.engine.stage import Batch, Objective
from tailwise.losses import effective_number_weights
from tailwise.methods.base import Method, Phase
from tailwise.networks.classifier import Classifier
from tailwise.settings import Fraction


class Supervised(Objective):
    """`loss(logits, labels)` gives one value per image. The default is cross-entropy."""

    def __init__(self, loss: nn.Module | None = None) -> None:
        super().__init__()
        self.loss = loss or nn.CrossEntropyLoss(reduction="none")
        self.class_weights: Tensor | None
        self.register_buffer("class_weights", None, persistent=False)

    def forward(self, network: Classifier, batch: Batch, teacher: Classifier | None) -> Tensor:
        logits = network(batch.images).logits
        return batch.mean(lambda labels: self.loss(logits, labels), self.class_weights)


class Reweighted(Supervised):
    """Unweighted before the epoch `start`, and weighted by class from then on."""

    class_weights: Tensor

    def __init__(self, loss: nn.Module | None, weights: Tensor, start: int) -> None:
        super().__init__(loss)
        self.class_weights = torch.ones_like(weights)
        self.late_weights, self.start = weights, start

    def start_epoch(self, epoch: int) -> None:
        if epoch >= self.start:
            self.class_weights.copy_(self.late_weights)


class DeferredReweighting(Method):
    """The settings of deferred re-weighting (DRW), which weights classes by their effective number."""

    drw_start: Fraction = 0.8
    drw_beta: float = Field(0.9999, ge=0, lt=1)

    def deferred(self, loss: nn.Module | None, phase: Phase) -> Objective:
        weights = effective_number_weights(phase.data.counts, self.drw_beta)
        return Reweighted(loss, weights, epoch_at(self.drw_start, phase.settings.epochs))
