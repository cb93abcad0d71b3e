"""The Class-Balanced loss (Cui et al.), as in richardaecn/class-balanced-loss. The defaults are its CIFAR-100's."""

from typing import Literal

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from tailwise.common.errors import TailwiseError
from tailwise.engine.stage import Batch, Objective, Stage
from tailwise.losses import effective_number_weights
from tailwise.methods.base import Method, Phase
from tailwise.methods.focal import focused
from tailwise.networks.classifier import Classifier
from tailwise.settings import Settings


class Weighted(Objective):
    weights: Tensor

    def __init__(self, weights: Tensor, gamma: float | None) -> None:
        """With a `gamma`, each class is a binary problem of its own."""
        super().__init__()
        self.register_buffer("weights", weights, persistent=False)
        self.gamma = gamma

    def forward(self, network: Classifier, batch: Batch, teacher: Classifier | None) -> Tensor:
        logits = network(batch.images).logits

        def loss(labels: Tensor) -> Tensor:
            if self.gamma is None:
                return F.cross_entropy(logits, labels, reduction="none")
            targets = F.one_hot(labels, logits.shape[1]).float()
            return focused(F.binary_cross_entropy_with_logits(logits, targets, reduction="none"), self.gamma).sum(1)

        return batch._replace(plain_mean=True).mean(loss, self.weights)


class ClassBalanced(Method):
    """Weights each class by its effective number of images, from the first epoch."""

    name = "class-balanced"
    revision = 1

    form: Literal["softmax", "sigmoid", "focal"] = "focal"
    beta: float = Field(0.9, ge=0, lt=1)
    focal_gamma: float = Field(1.0, ge=0)

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if self.form != "softmax" and settings.head != "linear":
            raise TailwiseError(f"The {self.form} form needs a linear head. Pass --set form=softmax.")

    def stage(self, phase: Phase) -> Stage:
        gamma = {"softmax": None, "sigmoid": 0, "focal": self.focal_gamma}[self.form]
        objective = Weighted(effective_number_weights(phase.data.counts, self.beta), gamma)
        if gamma is None:
            return Stage(phase.network(), phase.data, objective, phase.settings)
        network = phase.network_for_sigmoids()
        return Stage(network, phase.data, objective, phase.settings, undecayed=(network.head.bias,))
