"""The whole way from decoded pixels to calibrated probabilities, which `predict` runs and `export` writes."""

import numpy as np
import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor, nn

from tailwise.errors import choose
from tailwise.networks.classifier import Classifier
from tailwise.networks.encoders import Encoder
from tailwise.settings import Options


class Calibration(Options):
    """`learnt_counts` are how common the network's logits take each class to be; without them, equally."""

    temperature: float = Field(1.0, gt=0)
    learnt_counts: tuple[NonNegativeInt, ...] = ()

    def shift(self, counts: np.ndarray, prior: str | None) -> Tensor:
        """What to add to the logits, once divided by the temperature, to assume `prior` in place of their own."""
        own = self.learnt_counts or np.ones_like(counts)
        wanted = own
        if prior is not None:
            wanted = counts if choose("prior", prior, ["uniform", "training"]) == "training" else np.ones_like(counts)
        return torch.from_numpy(np.log(np.maximum(wanted, 1) / np.maximum(own, 1))).float()


class Predictor(nn.Module):
    """Takes (N, H, W, 3) 8-bit pixels."""

    shift: Tensor

    def __init__(self, extractor: Encoder | None, network: Classifier, temperature: float, shift: Tensor) -> None:
        super().__init__()
        self.extractor, self.network, self.temperature = extractor or nn.Identity(), network, temperature
        self.register_buffer("shift", shift)

    def forward(self, pixels: Tensor) -> Tensor:
        logits = self.network.scores(self.extractor(pixels.permute(0, 3, 1, 2).float()))
        return (logits / self.temperature + self.shift).softmax(1)
