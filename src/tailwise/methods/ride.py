"""RIDE (Wang et al.) as sumyeongahn/CUDA_LTR has it: three experts, with no router and no distillation."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from tailwise.engine.schedule import epoch_at
from tailwise.engine.stage import Batch, Objective
from tailwise.losses import LDAMLoss, effective_number_weights
from tailwise.methods.base import Phase
from tailwise.methods.ce import DeferredReweighting
from tailwise.methods.objectives import Reweighted
from tailwise.networks.classifier import Classifier, in_float32


class Diverse(Reweighted):
    temperatures: Tensor

    def __init__(self, counts: np.ndarray, method: "RIDE", start: int) -> None:
        super().__init__(LDAMLoss(counts, reduction="none"), effective_number_weights(counts, method.drw_beta), start)
        late = torch.from_numpy(method.temperature_spread * (counts / counts.mean() - 1) + 1)
        self.late_temperatures, self.diversity = late / late.max(), method.diversity
        self.register_buffer("temperatures", torch.ones(len(counts)), persistent=False)

    def start_epoch(self, epoch: int) -> None:
        super().start_epoch(epoch)
        if epoch >= self.start:
            self.temperatures.copy_(self.late_temperatures)

    def forward(self, network: Classifier, batch: Batch, teacher: Classifier | None) -> Tensor:
        features = network.encoder(batch.images)
        with in_float32():
            experts = network.head.each(features)
            own = (experts / self.temperatures).log_softmax(2)
            joint = (experts.detach().mean(0) / self.temperatures).log_softmax(1).expand_as(own)
            disagreement = F.kl_div(own, joint, reduction="sum", log_target=True) / len(features)
            supervised = batch.mean(
                lambda labels: torch.stack([self.loss(logits, labels) for logits in experts]).sum(0), self.class_weights
            )
            return supervised + self.diversity * self.temperatures.mean() ** 2 * disagreement


class RIDE(DeferredReweighting):
    """Three experts with LDAM-DRW's loss, rewarded for disagreeing."""

    name = "ride"
    reproduced = True
    defaults: ClassVar[Mapping[str, Any]] = {"head": "experts", "variant": "experts"}
    heads = ("experts",)
    needs = "resnet32"
    revision = 1

    diversity: float = -0.45
    temperature_spread: float = Field(0.05, ge=0, lt=1)

    def objective(self, phase: Phase) -> Objective:
        epochs = phase.settings.epochs
        delay = round(epochs / 200)  # the reference starts one epoch in 200 later than DRW does
        return Diverse(phase.data.counts, self, min(epoch_at(self.drw_start, epochs) + delay, max(1, epochs - 1)))
