"""Balanced Product of Calibrated Experts (Aimar et al.), as in emasa/BalPoE-CalibratedLT.

The recipe `cifar-lt-balpoe` has its long schedule.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from tailwise.engine.stage import Batch, Objective
from tailwise.losses.counts import as_counts, log_prior
from tailwise.methods.base import Method, Phase
from tailwise.networks.classifier import Classifier, in_float32
from tailwise.networks.outputs import EXPERTS


class Skewed(Objective):
    """The experts correct for the prior not at all, once and twice, so that their mean is balanced."""

    offsets: Tensor

    def __init__(self, counts: np.ndarray) -> None:
        super().__init__()
        offsets = torch.linspace(0, 2, EXPERTS)[:, None] * log_prior(as_counts(counts.clip(1)))
        self.register_buffer("offsets", offsets[:, None], persistent=False)

    def forward(self, network: Classifier, batch: Batch, teacher: Classifier | None) -> Tensor:
        features = network.encoder(batch.images)
        with in_float32():
            return torch.stack([batch.cross_entropy(own) for own in network.head.each(features) + self.offsets]).mean()


class BalPoE(Method):
    """Three full-width experts, for the common, all and the rare classes, calibrated by mixup."""

    name = "balpoe"
    defaults: ClassVar[Mapping[str, Any]] = {"head": "experts", "variant": "wide-experts", "mix": "mixup"}
    heads = ("experts",)
    needs = "resnet32"
    reproduced = True

    def objective(self, phase: Phase) -> Objective:
        return Skewed(phase.data.counts)
