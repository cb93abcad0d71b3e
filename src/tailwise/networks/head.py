"""The head: a classifier that reads a fixed encoder's embeddings."""

from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tailwise.data.examples import Examples
from tailwise.networks.classifier import Classifier, Output, in_float32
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


class Names(nn.Module):
    """What the classes' names add to a head's logits. It holds no text, and nothing of a text tower."""

    weight: Tensor
    bias: Tensor
    has_images: Tensor  # a class that has none has no logit of the head's either
    described: Tensor  # a row for each of those, whose product with one of its images should reach its `least`
    least: Tensor

    def __init__(self, **buffers: Tensor | np.ndarray) -> None:
        super().__init__()
        for name in ("weight", "bias", "has_images", "described", "least"):
            self.register_buffer(name, torch.as_tensor(buffers[name]).float().contiguous())

    def forward(self, embeddings: Tensor, logits: Tensor) -> Tensor:
        middle = (logits * self.has_images).sum(1, keepdim=True) / self.has_images.sum()
        return (logits - middle) * self.has_images + F.linear(embeddings, self.weight, self.bias)


class Head(Classifier):
    """It has a `Standardiser` where a whole network has its body, so every single-head method can train it."""

    has_own_start = True
    names: Names | None

    def __init__(self, architecture: Architecture, classes: int, encoder: Standardiser) -> None:
        super().__init__(architecture, classes, encoder)
        self.register_module("names", None)

    def answer(self, examples: Tensor) -> Output:
        features, logits = super().answer(examples)
        with in_float32():
            return Output(features, logits if self.names is None else self.names(examples, logits))

    def distances(self, examples: Tensor, from_images: Tensor) -> Tensor:
        """No image shows where a described class lies, so one that plainly fits its words is not unknown."""
        if self.names is None or not len(self.names.least):
            return from_images
        return from_images * ((F.linear(examples, self.names.described) - self.names.least).amax(1) < 0)

    def regrouped(self, shares: Tensor) -> Self:
        """The names are kept for the classes that have images."""
        new = super().regrouped(shares)
        if self.names is not None:
            old = {name: value.cpu() for name, value in self.names.state_dict().items()}
            mixed = {name: torch.sparse.mm(shares, old[name].view(shares.shape[1], -1)) for name in ("weight", "bias")}
            none = {name: old[name][:0] for name in ("described", "least")}
            new.names = Names(
                weight=mixed["weight"], bias=mixed["bias"][:, 0], has_images=torch.ones(len(shares)), **none
            )
        return new

    @classmethod
    def fresh(cls, architecture: Architecture, data: Examples) -> Self:
        return cls(architecture, len(data.classes), Standardiser.fitted(data))

    def _initialise(self) -> None:
        if self.architecture.head == "linear":  # the problem is convex, and noise would only linger
            for parameter in self.head.parameters():
                nn.init.zeros_(parameter)
