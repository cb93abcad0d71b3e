"""LUCIR (Hou et al.), as in xialeiliu/Long-Tailed-CIL. Only resnet32 drops its last ReLU for it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from tailwise.common import ranks
from tailwise.engine.stage import Batch, Objective, Stage
from tailwise.methods.base import Incremental, Phase
from tailwise.networks.classifier import Classifier, in_float32


class LessForget(Objective):
    def __init__(self, known: int, weight: float) -> None:
        super().__init__()
        self.known, self.weight = known, weight

    def forward(self, network: Classifier, batch: Batch, teacher: Classifier | None) -> Tensor:
        assert teacher is not None
        (features, logits), taught = network(batch.images), teacher.encoder(batch.images)
        with in_float32():
            loss = batch.cross_entropy(logits) + self.weight * (1 - F.cosine_similarity(features, taught)).mean()
            if not (rivals := min(2, logits.shape[1] - self.known)):
                return loss
            cosines, is_old = network.head.similarities(features), batch.labels < self.known
            hardest = cosines[:, self.known :].topk(rivals).values
            ranking = (0.5 - cosines.gather(1, batch.labels[:, None]) + hardest).relu().mean(1)
            return loss + (ranking * is_old).sum() / ranks.mean(is_old.float().sum()).clamp(min=1 / ranks.count())


class LUCIR(Incremental):
    """A cosine head with fixed old rows; features keep their direction, and exemplars a margin over new classes."""

    name = "lucir"
    defaults: ClassVar[Mapping[str, Any]] = {"head": "scaled-cosine", "variant": "signed"}
    heads = ("scaled-cosine",)
    mixes = False

    less_forget: float = Field(5.0, ge=0)

    def objective(self, phase: Phase) -> Objective:
        return LessForget(phase.known, self.less_forget * math.sqrt(phase.known / max(1, phase.added)))

    def stage(self, phase: Phase) -> Stage:
        return replace(super().stage(phase), fixed_rows=phase.known)
