"""Model adaptation and fusion with a dynamic residual classifier (Chen and Chang; chen-xw/DRC-CIL).

It has the recipe's augmentation, and the second phase's teacher leaves out the old branch, which was never
trained. `epochs` is the first phase's 200, of which adaptation takes 70 and fusion 130. Adaptation's softmax
covers the old classes too if the task has one class, or brings images of old ones.
"""

import copy
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from tailwise.common import ranks
from tailwise.engine.stage import Batch, Objective, Stage, Stages
from tailwise.losses.counts import as_counts, log_prior
from tailwise.losses.distillation import soft_targets
from tailwise.methods.base import Incremental, Phase
from tailwise.methods.objectives import Supervised
from tailwise.networks.classifier import Classifier, in_float32


class Fusion(Objective):
    offset: Tensor

    def __init__(self, counts: np.ndarray, known: int, adapted: Classifier) -> None:
        super().__init__()
        self.register_buffer("offset", 1.2 * log_prior(as_counts(counts.clip(1))), persistent=False)
        self.known, self.adapted = known, adapted.requires_grad_(False)

    def forward(self, network: Classifier, batch: Batch, teacher: Classifier | None) -> Tensor:
        assert teacher is not None
        (features, logits), known, is_old = network(batch.images), self.known, batch.labels < self.known
        with in_float32():
            old, new = (F.cross_entropy(z, batch.labels, reduction="none") for z in network.head.each(features))
        branches = ((old * is_old).sum() + new.sum()) / (ranks.mean(is_old.float().sum()) + len(new))
        adjusted = logits + self.offset
        loss = 0.8 * batch.cross_entropy(adjusted) + 0.2 * branches
        loss = loss + 4 * soft_targets(adjusted[:, :known], teacher(batch.images).logits)
        if known < logits.shape[1]:
            loss = loss + soft_targets(adjusted[:, known:], self.adapted(batch.images).logits[:, known:])
        return loss


class MAFDRC(Incremental):
    """Adapts to the new classes alone, then fuses that model with the old one, through two branches."""

    name = "mafdrc"
    defaults: ClassVar[Mapping[str, Any]] = {"head": "branches", "variant": "branches"}
    heads = ("branches",)
    needs = "resnet"
    mixes = False

    def is_balanced(self, later: bool) -> bool:
        return later

    def stages(self, phase: Phase) -> Stages:
        network = phase.network()
        assert network.encoder.branches is not None
        old, new = network.encoder.branches
        old.requires_grad_(False)
        if phase.previous is None:
            yield Stage(network, phase.data, Supervised(), phase.lasting(1, schedule="cosine"))
            return network
        for kept, learnt in zip(old.parameters(), new.parameters(), strict=True):
            kept.lerp_(learnt.detach(), 0.5 if network.head.old_is_on else 1)
        network.head.old_is_on.fill_(1)
        first = phase.first_own_logit
        adaptation = Supervised(lambda z, labels: F.cross_entropy(z[:, first:], labels - first, reduction="none"))
        yield Stage(network, phase.new, adaptation, phase.lasting(0.35, schedule="cosine"))
        fusion = Fusion(phase.data.counts, phase.known, copy.deepcopy(network))
        settings = phase.lasting(0.65, schedule="cosine", weight_decay=0)
        yield Stage(network, phase.data, fusion, settings, phase.previous, in_eval_mode=(fusion.adapted,))
        return network
