"""Prediction rules: what a method puts after the head. They are saved and exported with the network."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tailwise.networks.outputs import COSINE_SCALE


class Rule(nn.Module):
    """Takes features and logits, and gives the scores to predict from. This one leaves the logits as they are."""

    name: ClassVar[str] = "none"

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        return logits


class Affine(Rule):
    """A scale and a shift for each class's logit. They learn only where a stage asks for it."""

    name = "affine"

    def __init__(self, classes: int, width: int = 0) -> None:
        super().__init__(classes, width)
        self.scale = nn.Parameter(torch.ones(classes), requires_grad=False)
        self.shift = nn.Parameter(torch.zeros(classes), requires_grad=False)

    def continuing(self, earlier: Rule) -> "Affine":
        """Take over the old classes' values from an earlier phase's rule, if it has any."""
        if isinstance(earlier, Affine):
            for name, values in earlier.state_dict().items():
                self.state_dict()[name][: len(values)] = values
        return self

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        return logits * self.scale + self.shift


class NearestMean(Rule):
    """iCaRL's. Between unit vectors, the nearest is the one with the largest cosine."""

    name = "nearest-mean"
    means: Tensor

    def __init__(self, classes: int, width: int) -> None:
        super().__init__(classes, width)
        self.register_buffer("means", torch.zeros(classes, width))

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        return COSINE_SCALE * F.linear(F.normalize(features), F.normalize(self.means))


class Rectified(Rule):
    """IL2M's: where a new class would win, the logits are multiplied by `factor`."""

    name = "rectified"
    is_new: Tensor
    factor: Tensor
    on_arrival: Tensor  # each class's mean logit over its phase's confidence, which later phases need

    def __init__(self, classes: int, width: int = 0) -> None:
        super().__init__(classes, width)
        for name in ("is_new", "factor", "on_arrival"):
            self.register_buffer(name, torch.zeros(classes))

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        return torch.where(self.is_new[logits.argmax(1)][:, None] > 0, logits * self.factor, logits)


RULES = {rule.name: rule for rule in (Rule, Affine, NearestMean, Rectified)}
