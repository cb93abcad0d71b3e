"""The Influence-Balanced loss (Park et al.), as in pseulki/IB-Loss."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tailwise.engine.schedule import epoch_at
from tailwise.engine.stage import Batch, Objective, Stage
from tailwise.methods.base import Method, Phase
from tailwise.networks.classifier import Classifier
from tailwise.settings import Fraction


class Influence(Objective):
    weights: Tensor

    def __init__(self, weights: Tensor, start: int) -> None:
        super().__init__()
        self.register_buffer("weights", weights, persistent=False)
        self.start = start

    def start_epoch(self, epoch: int) -> None:
        self.mode = epoch >= self.start

    def forward(self, network: Classifier, batch: Batch, teacher: Classifier | None) -> Tensor:
        features, logits = network(batch.images)
        if not self.mode:
            return batch.cross_entropy(logits)

        def loss(labels: Tensor) -> Tensor:  # the influence is not detached
            influence = (logits.softmax(1) - F.one_hot(labels, logits.shape[1])).abs().sum(1) * features.abs().sum(1)
            return F.cross_entropy(logits, labels, reduction="none") * 1000 / (influence + 0.001)

        return batch._replace(plain_mean=True).mean(loss, self.weights)


class InfluenceBalanced(Method):
    """In the second half of the run, counts less the images that pull hardest on the head."""

    name = "ib"
    always_drops_rate = True

    ib_start: Fraction = 0.5

    def stage(self, phase: Phase) -> Stage:
        counts = torch.from_numpy(phase.data.counts)
        inverse = torch.where(counts > 0, 1 / counts, 0)
        objective = Influence(inverse * len(counts) / inverse.sum(), epoch_at(self.ib_start, phase.settings.epochs))
        # The loss is far larger from then on, so the rate drops there too. A cosine would not.
        settings = phase.lasting(1, schedule="steps", milestones=(self.ib_start, *phase.settings.milestones))
        return Stage(phase.network(), phase.data, objective, settings)
