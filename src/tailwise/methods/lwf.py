"""Learning without Forgetting (Li and Hoiem), as in mmasana/FACIL without a memory: it never replays one.

The softmax covers the old classes too if the task has one class, or brings images of old ones. Otherwise the old rows
of the head stay as they are.
"""

from dataclasses import replace

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from tailwise.engine.stage import Batch, Objective, Stage
from tailwise.methods.base import Incremental, Phase
from tailwise.methods.objectives import Distilling


class NewLogitsOnly(Distilling):
    def __init__(self, weight: float, known: int) -> None:
        super().__init__(weight)
        self.known = known

    def supervised(self, logits: Tensor, batch: Batch) -> Tensor:
        return batch.mean(
            lambda labels: F.cross_entropy(logits[:, self.known :], labels - self.known, reduction="none")
        )


class LwF(Incremental):
    """Learns from the new images alone, and holds the old classes' logits to the previous model's."""

    name = "lwf"
    uses_memory = False
    revision = 1

    distillation: float = Field(1.0, ge=0)

    def objective(self, phase: Phase) -> Objective:
        return NewLogitsOnly(self.distillation, phase.first_own_logit)

    def stage(self, phase: Phase) -> Stage:
        return replace(super().stage(phase), data=phase.new, fixed_rows=phase.first_own_logit)
