"""An encoder and a head, from a data set's images to logits."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tailwise.networks.encoders import Encoder
from tailwise.networks.heads import HEADS, ExpertsHead
from tailwise.networks.rules import Rule
from tailwise.settings import Architecture


class Output(NamedTuple):
    features: Tensor
    logits: Tensor


@contextmanager
def in_float32() -> Iterator[None]:
    with torch.autocast("cuda", enabled=False), torch.autocast("cpu", enabled=False):
        yield


class Classifier(nn.Module):
    """The head and the rule run in float32 whatever the encoder's precision. Any encoder needs a `width`."""

    def __init__(self, architecture: Architecture, classes: int, encoder: Any = None) -> None:
        super().__init__()
        self.architecture, self.encoder = architecture, encoder or Encoder(architecture)
        self.head = HEADS[architecture.head](self.encoder.width, classes)
        self.rule = Rule(classes, self.encoder.width)
        if architecture.head == "linear" and architecture.backbone == "resnet32":
            nn.init.kaiming_normal_(self.head.weight)  # as in the long-tailed papers' code
        elif architecture.head == "linear" and architecture.frozen:
            for parameter in self.head.parameters():  # the problem is convex, and noise would only linger
                nn.init.zeros_(parameter)

    def forward(self, images: Tensor) -> Output:
        """The head's own logits, before the rule."""
        features = self.encoder(images)
        with in_float32():
            return Output(features, self.head(features))

    def scores(self, images: Tensor) -> Tensor:
        """What predictions are made from."""
        output = self(images)
        with in_float32():
            return self.rule(*output)

    def recognised(self, images: Tensor) -> Tensor:
        """Each image's class, for the curriculum's probe. It is −1 where experts disagree."""
        features, logits = self(images)
        if not isinstance(self.head, ExpertsHead):
            return logits.argmax(1)
        with in_float32():
            votes = self.head.each(features).argmax(2)
        return torch.where((votes == votes[0]).all(0), votes[0], -1)

    def grown(self, classes: int) -> "Classifier":
        """A copy on the CPU with `classes` outputs and no rule. The added rows of the head are freshly drawn."""
        grown = Classifier(self.architecture, classes, copy.deepcopy(self.encoder).cpu().requires_grad_())
        for name, rows in self.head.state_dict().items():
            grown.head.state_dict()[name][: len(rows)] = rows
        return grown
