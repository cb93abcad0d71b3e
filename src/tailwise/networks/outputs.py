"""The last layer, which the setting `head` names: from features to one logit per class."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

COSINE_SCALE = 30.0
EXPERTS = 3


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


class ProxyHead(nn.Module):
    """A learnt scale times a soft maximum of the cosines to each class's proxies. One proxy makes it LUCIR's head."""

    def __init__(self, width: int, classes: int, proxies: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(classes, proxies, width).uniform_(-(width**-0.5), width**-0.5))
        self.scale = nn.Parameter(torch.ones(1))

    def similarities(self, features: Tensor) -> Tensor:
        cosines = torch.einsum("nd,ckd->nck", F.normalize(features), F.normalize(self.weight, dim=2))
        return (cosines.softmax(2) * cosines).sum(2)

    def forward(self, features: Tensor) -> Tensor:
        return self.scale * self.similarities(features)


class ExpertsHead(nn.Module):
    """The mean of one cosine head for each expert's share of the features."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(F.normalize(torch.empty(classes, EXPERTS, width // EXPERTS).uniform_(-1, 1), dim=2))

    def each(self, features: Tensor) -> Tensor:
        """Logits shaped (experts, N, classes)."""
        shares = F.normalize(features.unflatten(1, (EXPERTS, -1)), dim=2)
        return COSINE_SCALE * torch.einsum("ned,ced->enc", shares, F.normalize(self.weight, dim=2))

    def forward(self, features: Tensor) -> Tensor:
        return self.each(features).mean(0)


class BranchesHead(nn.Linear):
    """One linear head, summed over the features of an old and a new branch. The old one starts switched off."""

    old_is_on: Tensor

    def __init__(self, width: int, classes: int) -> None:
        super().__init__(width // 2, classes)
        self.register_buffer("old_is_on", torch.zeros(1))

    def each(self, features: Tensor) -> Tensor:
        """The old and the new branch's logits, shaped (2, N, classes)."""
        return super().forward(torch.stack(features.chunk(2, 1)))

    def forward(self, features: Tensor) -> Tensor:
        old, new = self.each(features)
        return self.old_is_on * old + new


HEADS: dict[str, Callable[[int, int], Any]] = {
    "linear": nn.Linear,
    "cosine": CosineHead,
    "projected": ProjectedHead,
    "scaled-cosine": partial(ProxyHead, proxies=1),
    "proxies": partial(ProxyHead, proxies=10),
    "experts": ExpertsHead,
    "branches": BranchesHead,
}
