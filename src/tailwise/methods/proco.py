"""Probabilistic Contrastive Learning (Du et al.), as in LeapLabTHU/ProCo. The recipe `cifar-lt-proco` has its schedule.

Its Bessel functions are replaced by the first term of Debye's expansion, which at this order is within 0.001.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tailwise.augment.jitter import contrastive_view
from tailwise.common import ranks
from tailwise.data.listing import Labelled
from tailwise.engine.stage import Batch, Objective, Stage
from tailwise.losses import BalancedSoftmaxLoss
from tailwise.methods.base import Method, Phase
from tailwise.networks.classifier import Classifier, in_float32
from tailwise.settings import Positive

WIDTH = 128


def contrastive_logits(points: Tensor, means: Tensor, temperature: float) -> Tensor:
    """log E exp(point·z / temperature), for z from the von Mises-Fisher distribution that has each class's mean."""
    length, order = means.norm(dim=1), WIDTH / 2 - 1
    kappa = (WIDTH * length / (1 - length.square()).clamp(min=1e-9)).clamp(max=1e5)
    squares = 2 * kappa * (points @ F.normalize(means).T) / temperature + temperature**-2  # what the point adds to κ²
    root = (order**2 + kappa.square()).sqrt()
    rise = squares / (root + (root.square() + squares).sqrt())  # no difference of large numbers, so float32 will do
    return rise - order * (rise / (order + root)).log1p() - (rise / root).log1p() / 2


class Probabilistic(Objective):
    totals: Tensor  # each class's sum of points and their number: over the last epoch, and over this one
    unseen: Tensor

    def __init__(self, counts: np.ndarray, width: int, temperature: float) -> None:
        super().__init__()
        self.loss, self.temperature = BalancedSoftmaxLoss(counts), temperature
        self.project = nn.Sequential(nn.Linear(width, 512), nn.BatchNorm1d(512), nn.ReLU(), nn.Linear(512, WIDTH))
        self.register_buffer("totals", torch.zeros(2, len(counts), WIDTH + 1))
        self.register_buffer("unseen", 0.9 * F.normalize(torch.randn(len(counts), WIDTH)))

    def start_epoch(self, epoch: int) -> None:
        self.totals[0], self.totals[1] = self.totals[1], 0

    def means_with(self, points: Tensor, labels: Tensor) -> Tensor:
        members = F.one_hot(labels, len(self.unseen)).float()
        self.totals[1] += ranks.mean(members.T @ F.pad(points.detach(), (0, 1), value=1))
        sums, sizes = self.totals.sum(0).split([WIDTH, 1], 1)
        return torch.where(sizes > 0, sums / sizes.clamp(min=1e-9), self.unseen)

    def forward(self, network: Classifier, batch: Batch, teacher: Classifier | None) -> Tensor:
        assert batch.views is not None
        features, logits = network(torch.cat([batch.images, *batch.views.unbind(1)]))
        with in_float32():
            loss = self.loss(logits[: len(batch.labels)], batch.labels)
            for points in F.normalize(self.project(features)).chunk(3)[1:]:
                means = self.means_with(points, batch.labels)
                loss = loss + self.loss(contrastive_logits(points, means, self.temperature), batch.labels) / 2
            return loss


class ProCo(Method):
    """Balanced Softmax, plus a contrastive loss against each class's whole distribution, on two more views."""

    name = "proco"
    needs = "pixels"
    mixes = False
    reproduced = True

    contrast_temperature: Positive = 0.1

    def stage(self, phase: Phase) -> Stage:
        network, data, size = phase.network(), phase.data, phase.settings.batch_size

        def in_whole_batches(data: Labelled, epoch: int, rng: np.random.Generator) -> np.ndarray:
            return rng.permutation(len(data))[: len(data) // size * size or None]

        def views(images: Tensor, rng: np.random.Generator) -> Tensor:
            return torch.stack([contrastive_view(images, rng, area=0.08, blur=0) for _ in range(2)], 1)

        objective = Probabilistic(data.counts, network.encoder.width, self.contrast_temperature)
        return Stage(network, data, objective, phase.settings, sampler=in_whole_batches, views=views)
