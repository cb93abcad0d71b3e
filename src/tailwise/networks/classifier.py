"""A backbone and a head, from 8-bit pixels to logits."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from tailwise.networks.heads import CosineHead
from tailwise.networks.resnet32 import ResNet32
from tailwise.settings import Architecture


class Output(NamedTuple):
    features: Tensor
    logits: Tensor


class Classifier(nn.Module):
    """Takes (N, 3, H, W) pixels from 0 to 255. The head runs in float32 whatever the backbone's precision."""

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture, classes: int) -> None:
        super().__init__()
        self.architecture = architecture
        for name, values in (("mean", architecture.mean), ("std", architecture.std)):
            self.register_buffer(name, 255 * torch.tensor(values).view(1, 3, 1, 1), persistent=False)
        self.backbone = ResNet32(conv_shortcuts=architecture.backbone == "resnet32-conv")
        head = CosineHead if architecture.head == "cosine" else nn.Linear
        self.head: CosineHead | nn.Linear = head(self.backbone.width, classes)
        if architecture.head == "linear" and architecture.backbone == "resnet32":
            nn.init.kaiming_normal_(self.head.weight)  # as in the long-tailed papers' code

    @classmethod
    def restored(cls, architecture: Architecture, classes: int, state: Mapping[str, Tensor]) -> Self:
        with torch.random.fork_rng([]):  # opening a model must not move the caller's random state
            network = cls(architecture, classes)
        try:
            network.load_state_dict(state)
        except RuntimeError as error:
            raise ValueError("the weights do not fit the architecture and the classes") from error
        return network.eval()

    def forward(self, pixels: Tensor) -> Output:
        images = ((pixels - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        features = self.backbone(images).float()
        with torch.autocast("cuda", enabled=False), torch.autocast("cpu", enabled=False):
            return Output(features, self.head(features))

    def grown(self, classes: int) -> "Classifier":
        """A copy on the CPU with `classes` outputs. The added rows of the head are freshly drawn."""
        grown = Classifier(self.architecture, classes)
        grown.backbone.load_state_dict(self.backbone.state_dict())
        for name, rows in self.head.state_dict().items():
            grown.head.state_dict()[name][: len(rows)] = rows
        return grown
