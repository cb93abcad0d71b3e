"""The head: a classifier that reads a fixed encoder's embeddings."""

from typing import Self

import torch
from torch import Tensor, nn

from tailwise.networks.classifier import Classifier


class Standardiser(nn.Module):
    """Centres embeddings and gives them one typical length, so that one rate and penalty suit any backbone."""

    LENGTH = 10.0
    centre: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(()))

    @classmethod
    def fitted(cls, embeddings: Tensor) -> Self:
        fitted = cls(embeddings.shape[1])
        variance, fitted.centre = torch.var_mean(embeddings, 0, correction=0)
        fitted.scale = cls.LENGTH / variance.sum().sqrt().clamp(min=1e-6)
        return fitted

    def forward(self, embeddings: Tensor) -> Tensor:
        return (embeddings - self.centre) * self.scale


class Head(Classifier):
    """It has a `Standardiser` where a whole network has its body, so every single-head method can train it."""

    def _initialise(self) -> None:
        if self.architecture.head == "linear":  # the problem is convex, and noise would only linger
            for parameter in self.head.parameters():
                nn.init.zeros_(parameter)
