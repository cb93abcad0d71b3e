"""Heads: from features to one logit per class."""

from collections.abc import Callable
from typing import Any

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


class ProjectedHead(nn.Module):
    """A linear map of many fixed random ReLU features."""

    WIDTH = 8192
    projection: Tensor

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("projection", nn.Linear(width, self.WIDTH, bias=False).weight.detach())
        self.weight = nn.Parameter(torch.zeros(classes, self.WIDTH))

    def expand(self, features: Tensor) -> Tensor:
        return F.linear(features, self.projection).relu()

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(self.expand(features), self.weight)


HEADS: dict[str, Callable[[int, int], Any]] = {"linear": nn.Linear, "cosine": CosineHead, "projected": ProjectedHead}
