"""The focal loss (Lin et al.) in its softmax form, as in kaidic/LDAM-DRW."""

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from tailwise.engine.stage import Objective
from tailwise.methods.base import Method, Phase
from tailwise.methods.objectives import Supervised


def focused(losses: Tensor, gamma: float) -> Tensor:
    """Each loss −ln p times (1 − p)^γ. The floor keeps the gradient finite at p = 1 for γ < 1."""
    return (-(-losses).expm1()).clamp(min=1e-12) ** gamma * losses


class Focal(Method):
    """Cross-entropy that counts easy images less."""

    name = "focal"
    balances = False

    focal_gamma: float = Field(1.0, ge=0)

    def objective(self, phase: Phase) -> Objective:
        return Supervised(lambda z, labels: focused(F.cross_entropy(z, labels, reduction="none"), self.focal_gamma))
