"""Knowledge distillation: plain, and Gradient Reweighting's distribution-aware form."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

TEMPERATURE = 2.0


def soft_targets(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """KD: the mean cross-entropy against the teacher's probabilities at T = 2, with no factor T²."""
    return F.cross_entropy(logits / TEMPERATURE, (teacher_logits / TEMPERATURE).softmax(1))


class Distillation(nn.Module):
    """Holds the old classes' logits to a teacher's, the more firmly the more images a class has `lost`.

    The loss is `weight` · T² · [σ·KD(z, u) + (1 − σ)·KD(w·z + (1 − w)·u, u)], where w is `lost` at unit
    length and σ its entropy ratio. When nothing is lost, σ is 1: plain distillation.
    """

    calibration: Tensor

    def __init__(self, lost: Tensor, weight: float) -> None:
        super().__init__()
        self.weight = weight
        self.evenness = 1.0
        if len(lost) > 1 and lost.any():
            shares = (lost + 0.001) / (lost + 0.001).sum()
            self.evenness = float(torch.special.entr(shares).sum()) / math.log(len(lost))
        self.register_buffer("calibration", F.normalize(lost, dim=0).float(), persistent=False)

    def forward(self, logits: Tensor, teacher_logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The loss, its gradient for `logits`, and whether that gradient is more than rounding noise."""
        student, teacher = logits / TEMPERATURE, teacher_logits / TEMPERATURE
        target = teacher.softmax(1)
        plain = student.log_softmax(1)
        calibrated = teacher.lerp(student, self.calibration).log_softmax(1)
        scale = self.weight * TEMPERATURE / len(logits)
        loss = -scale * TEMPERATURE * (target * calibrated.lerp(plain, self.evenness)).sum()
        with torch.no_grad():
            # Both terms count: a student that is its teacher plus a constant agrees in the first alone.
            gap = (self.calibration * (calibrated.exp() - target)).lerp(plain.exp() - target, self.evenness)
            return loss, scale * gap, gap.abs().max() >= 1e-6
