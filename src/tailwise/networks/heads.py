"""Heads: from features to one logit per class."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

COSINE_SCALE = 30.0


class CosineHead(nn.Module):
    """30 times the cosine between the features and each class's row."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(F.normalize(torch.empty(classes, width).uniform_(-1, 1)))

    def forward(self, features: Tensor) -> Tensor:
        return COSINE_SCALE * F.linear(F.normalize(features), F.normalize(self.weight))
