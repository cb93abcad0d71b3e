"""End-to-End Incremental Learning (Castro et al.), as in xialeiliu/Long-Tailed-CIL, without gradient noise.

Unlike there, the latest old task is distilled too, and the second stage takes evenly from the new classes.
"""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tailwise import memory
from tailwise.engine.stage import Objective, Stage, Stages
from tailwise.losses.distillation import TEMPERATURE
from tailwise.methods.base import Incremental, Phase
from tailwise.methods.objectives import Distilling
from tailwise.networks.classifier import in_float32


def _by_task(tasks: list[slice], logits: Tensor, taught: Tensor) -> Tensor:
    with in_float32():
        pairs = ([(z[:, task] / TEMPERATURE).softmax(1) for z in (logits, taught)] for task in tasks)
        # The bounds keep the gradient finite where a softmax saturates, as that of a one-class task always does.
        return torch.stack([F.binary_cross_entropy(p.clamp(1e-7, 1 - 1e-7), q) for p, q in pairs]).sum()


class EEIL(Incremental):
    """Replay with distillation task by task, then a gentle second stage on balanced data."""

    name = "eeil"

    def is_balanced(self, later: bool) -> bool:
        return later

    def objective(self, phase: Phase) -> Objective:
        return Distilling(1, penalty=partial(_by_task, phase.tasks))

    def stages(self, phase: Phase) -> Stages:
        network = yield from super().stages(phase)
        if len(phase.memory):
            rng = np.random.default_rng(phase.settings.seed)
            even = memory.select(phase.data, int(phase.memory.counts.max()), None, rng)
            settings = phase.finishing(40 / 160, learning_rate=phase.settings.learning_rate / 100)
            yield Stage(network, even, self.objective(phase), settings, phase.previous)
        return network
