"""An encoder and a head, from a data set's images to logits."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tailwise.networks.encoders import Encoder, Standardiser
from tailwise.networks.heads import HEADS
from tailwise.settings import Architecture


class Output(NamedTuple):
    features: Tensor
    logits: Tensor


class Classifier(nn.Module):
    """The head runs in float32 whatever the encoder's precision."""

    def __init__(self, architecture: Architecture, classes: int, encoder: Encoder | Standardiser | None = None) -> None:
        super().__init__()
        self.architecture, self.encoder = architecture, encoder or Encoder(architecture)
        self.head = HEADS[architecture.head](self.encoder.width, classes)
        if architecture.head == "linear" and architecture.backbone == "resnet32":
            nn.init.kaiming_normal_(self.head.weight)  # as in the long-tailed papers' code
        elif architecture.head == "linear" and architecture.frozen:
            for parameter in self.head.parameters():  # the problem is convex, and noise would only linger
                nn.init.zeros_(parameter)

    def forward(self, images: Tensor) -> Output:
        features = self.encoder(images)
        with torch.autocast("cuda", enabled=False), torch.autocast("cpu", enabled=False):
            return Output(features, self.head(features))

    def grown(self, classes: int) -> "Classifier":
        """A copy on the CPU with `classes` outputs. The added rows of the head are freshly drawn."""
        grown = Classifier(self.architecture, classes, copy.deepcopy(self.encoder).cpu().requires_grad_())
        for name, rows in self.head.state_dict().items():
            grown.head.state_dict()[name][: len(rows)] = rows
        return grown
