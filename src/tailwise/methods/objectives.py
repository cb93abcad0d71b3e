"""The objectives that several methods share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from tailwise.engine.stage import Batch, Objective
from tailwise.losses.distillation import soft_targets
from tailwise.networks.classifier import Classifier

Loss = Callable[[Tensor, Tensor], Tensor]


class Supervised(Objective):
    """`loss(logits, labels)` gives one value per image. The default is cross-entropy."""

    def __init__(self, loss: Loss | None = None) -> None:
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

    def __init__(self, loss: Loss | None, weights: Tensor, start: int) -> None:
        super().__init__(loss)
        self.class_weights = torch.ones_like(weights)
        self.late_weights, self.start = weights, start

    def start_epoch(self, epoch: int) -> None:
        if epoch >= self.start:
            self.class_weights.copy_(self.late_weights)


class Distilling(Objective):
    """`own` times the cross-entropy, plus `weight` times `penalty(old classes' logits, the teacher's)`."""

    def __init__(
        self, weight: float, own: float = 1, penalty: Callable[[Tensor, Tensor], Tensor] = soft_targets
    ) -> None:
        super().__init__()
        self.weight, self.own, self.penalty = weight, own, penalty

    def forward(self, network: Classifier, batch: Batch, teacher: Classifier | None) -> Tensor:
        assert teacher is not None
        return self.total(network(batch.images).logits, batch, teacher(batch.images).logits)

    def total(self, logits: Tensor, batch: Batch, taught: Tensor) -> Tensor:
        return self.own * self.supervised(logits, batch) + self.weight * self.penalty(
            logits[:, : taught.shape[1]], taught
        )

    def supervised(self, logits: Tensor, batch: Batch) -> Tensor:
        return batch.cross_entropy(logits)
