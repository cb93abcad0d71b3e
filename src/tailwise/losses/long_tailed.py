"""Cross-entropy corrected for the number of training images in each class."""

import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor, nn

from tailwise.losses.counts import as_counts, log_prior


def effective_number_weights(counts: ArrayLike | Tensor, beta: float = 0.9999) -> Tensor:
    """Class weights ∝ (1 − β) / (1 − β^n) that sum to the number of classes; 0 for a class without images."""
    counts = as_counts(counts)
    weights = torch.where(counts > 0, (1 - beta) / (1 - beta**counts), 0)
    return (weights * len(weights) / weights.sum()).float()


class BalancedSoftmaxLoss(nn.Module):
    """Cross-entropy of the logits plus the log of the class prior. Predict from the raw logits."""

    offset: Tensor

    def __init__(self, counts: ArrayLike | Tensor, *, reduction: str = "mean") -> None:
        super().__init__()
        self.register_buffer("offset", log_prior(as_counts(counts)), persistent=False)
        self.reduction = reduction

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits + self.offset, labels, reduction=self.reduction)


class LDAMLoss(nn.Module):
    """Cross-entropy with a margin ∝ n^(−1/4) on the true class. The logits are `scale` times a cosine."""

    margins: Tensor

    def __init__(
        self,
        counts: ArrayLike | Tensor,
        *,
        max_margin: float = 0.5,
        scale: float = 30,
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        counts = as_counts(counts)
        rarest = counts[counts > 0].min()
        margins = scale * max_margin * (rarest / counts.clamp(min=rarest)) ** 0.25
        self.register_buffer("margins", margins.float(), persistent=False)
        self.reduction = reduction

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        is_true = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
        return F.cross_entropy(logits - self.margins * is_true, labels, reduction=self.reduction)
