"""The head: a classifier that reads a fixed encoder's embeddings."""

from typing import Self

import torch
from torch import Tensor, nn

from tailwise.data.examples import Examples
from tailwise.networks.classifier import Classifier
from tailwise.settings import Architecture

_ENOUGH = 2**15  # embeddings, to measure their centre and their spread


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
    def fitted(cls, data: Examples) -> Self:
        embeddings = torch.from_numpy(data.values(slice(None, None, 1 + len(data) // _ENOUGH)))
        fitted = cls(embeddings.shape[1])
        variance, fitted.centre = torch.var_mean(embeddings, 0, correction=0)
        fitted.scale = cls.LENGTH / variance.sum().sqrt().clamp(min=1e-6)
        return fitted

    def forward(self, embeddings: Tensor) -> Tensor:
        return (embeddings - self.centre) * self.scale


class Head(Classifier):
    """It has a `Standardiser` where a whole network has its body, so every single-head method can train it."""

    has_own_start = True

    @classmethod
    def fresh(cls, architecture: Architecture, data: Examples) -> Self:
        return cls(architecture, len(data.classes), Standardiser.fitted(data))

    def _initialise(self) -> None:
        if self.architecture.head == "linear":  # the problem is convex, and noise would only linger
            for parameter in self.head.parameters():
                nn.init.zeros_(parameter)
