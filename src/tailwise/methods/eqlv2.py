"""Equalization loss v2 (Tan et al.; tztztztztz/eqlv2), without the detector's objectness output."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tailwise.common import ranks
from tailwise.engine.stage import Batch, Objective, Stage
from tailwise.methods.base import Method, Phase
from tailwise.networks.classifier import Classifier


class Equalising(Objective):
    positive: Tensor  # each class's weighted gradients so far, from its own images
    negative: Tensor  # and from all others

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("positive", torch.zeros(classes))
        self.register_buffer("negative", torch.zeros(classes))

    def forward(self, network: Classifier, batch: Batch, teacher: Classifier | None) -> Tensor:
        logits = network(batch.images).logits
        targets = F.one_hot(batch.labels, logits.shape[1]).float()
        ratio = torch.where((self.positive + self.negative).any(), self.positive / (self.negative + 1e-10), 100)
        against = (12 * (ratio - 0.8)).sigmoid()
        weights = targets * (1 + 4 * (1 - against)) + (1 - targets) * against
        gradients = weights * (logits.detach().sigmoid() - targets).abs()
        self.positive += ranks.mean((gradients * targets).sum(0))
        self.negative += ranks.mean((gradients * (1 - targets)).sum(0))
        return F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum") / len(logits)


class EQLv2(Method):
    """One sigmoid per class, weighted so that its own images and the others pull equally."""

    name = "eqlv2"
    heads = ("linear",)
    mixes = False

    def stage(self, phase: Phase) -> Stage:
        return Stage(phase.network_for_sigmoids(), phase.data, Equalising(len(phase.new.classes)), phase.settings)
