"""The whole way from decoded pixels to calibrated probabilities, which `predict` runs and `export` writes."""

from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from tailwise.errors import choose
from tailwise.networks.classifier import Classifier
from tailwise.networks.encoders import Encoder
from tailwise.settings import Options

Prior = Literal["uniform", "training"]


class Calibration(Options):
    """`prior` is how common the network's own logits take each class to be."""

    temperature: float = Field(1.0, gt=0)
    prior: Prior = "uniform"

    def shift(self, counts: np.ndarray, prior: str | None) -> Tensor:
        """What to add to the logits, once divided by the temperature, to assume `prior` in place of their own."""
        wanted = self.prior if prior is None else choose("prior", prior, ["uniform", "training"])
        sign = (wanted == "training") - (self.prior == "training")
        return sign * torch.as_tensor(counts).clamp(min=1).log().float()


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
