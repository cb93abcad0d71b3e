"""Separated Softmax (Ahn et al.), as in hongjoon0805/SS-IL-Official.

A task of one class would have no loss of its own, so then one softmax covers all classes.
"""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tailwise.data.listing import Labelled
from tailwise.engine.samplers import cycled
from tailwise.engine.stage import Batch, Objective, Stage
from tailwise.losses.counts import LEFT_OUT
from tailwise.losses.distillation import TEMPERATURE
from tailwise.methods.base import Incremental, Phase
from tailwise.methods.objectives import Distilling


class Separated(Distilling):
    def __init__(self, tasks: list[slice], known: int, separate: bool) -> None:
        super().__init__(TEMPERATURE**2, penalty=self.by_task)
        self.tasks, self.known, self.separate = tasks, known, separate

    def by_task(self, logits: Tensor, taught: Tensor) -> Tensor:
        pairs = ([(z[:, task] / TEMPERATURE).log_softmax(1) for z in (logits, taught)] for task in self.tasks)
        return torch.stack([F.kl_div(p, q, reduction="batchmean", log_target=True) for p, q in pairs]).sum()

    def supervised(self, logits: Tensor, batch: Batch) -> Tensor:
        def loss(labels: Tensor) -> Tensor:
            is_old = labels[:, None] < self.known
            hidden = is_old != (torch.arange(logits.shape[1], device=labels.device) < self.known)
            return F.cross_entropy(logits.masked_fill(hidden & self.separate, LEFT_OUT), labels, reduction="none")

        return batch.mean(loss)


class SSIL(Incremental):
    """Old and new classes have softmaxes of their own, and every batch has a fifth of exemplars."""

    name = "ssil"

    def objective(self, phase: Phase) -> Objective:
        return Separated(phase.tasks, phase.known, phase.added > 1)

    def stage(self, phase: Phase) -> Stage:
        if not len(phase.memory):
            return super().stage(phase)
        size, new = phase.settings.batch_size, len(phase.new)
        extra = max(1, size // 4)

        def sampler(data: Labelled, epoch: int, rng: np.random.Generator) -> np.ndarray:
            starts = np.arange(0, new, size).repeat(extra)
            return np.insert(rng.permutation(new), starts, cycled(np.arange(new, len(data)), len(starts), rng))

        return replace(super().stage(phase), settings=phase.lasting(1, batch_size=size + extra), sampler=sampler)
