"""The one road from pixels to an answer, which `predict`, `evaluate`, `find` and the export all take."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor, nn

from tailwise.common.errors import TailwiseError, choose
from tailwise.networks.body import Body
from tailwise.networks.classifier import Classifier, in_float32
from tailwise.settings import Options


class OperatingPoint(Options):
    """`boost` is added to the class's logit when the label is chosen, so that it reaches `recall`."""

    recall: float = Field(gt=0, lt=1)
    boost: float = Field(ge=0)


class Calibration(Options):
    """`learnt_counts` are how common the network's logits take each class to be; without them, equally."""

    temperature: float = Field(1.0, gt=0)
    learnt_counts: tuple[NonNegativeInt, ...] = ()
    limit: float | None = None  # the distance past which an image is unknown
    is_from_user: bool = False  # whether those two were fitted to images that the user gave for it
    operating_points: dict[str, OperatingPoint] = Field(default_factory=dict)

    def shift(self, counts: np.ndarray, prior: str | None) -> Tensor:
        """What to add to the logits, once divided by the temperature, to assume `prior` in place of their own."""
        own = self.learnt_counts or np.ones_like(counts)
        wanted = own
        if prior is not None:
            wanted = counts if choose("prior", prior, ["uniform", "training"]) == "training" else np.ones_like(counts)
        return torch.from_numpy(np.log(np.maximum(wanted, 1) / np.maximum(own, 1))).float()


class Novelty(nn.Module):
    """The Mahalanobis distance from an embedding to the nearest class mean."""

    centre: Tensor
    whitening: Tensor
    means: Tensor  # centred and whitened

    def __init__(self, centre: Tensor, whitening: Tensor, means: Tensor) -> None:
        super().__init__()
        for name, value in {"centre": centre, "whitening": whitening, "means": means}.items():
            self.register_buffer(name, value.float().contiguous())

    def forward(self, embeddings: Tensor) -> Tensor:
        points = (embeddings - self.centre) @ self.whitening
        nearest = (self.means.square().sum(1) - 2 * points @ self.means.T).argmin(1)
        return (points - self.means[nearest]).square().sum(1).sqrt()


class Decision(nn.Module):
    """From logits and distances to probabilities, the chosen class, and whether the image is turned away."""

    shift: Tensor
    boosts: Tensor

    def __init__(
        self, calibration: Calibration, classes: Sequence[str], counts: np.ndarray, prior: str | None = None
    ) -> None:
        super().__init__()
        points = calibration.operating_points
        if points and prior is not None:
            raise TailwiseError("This model has operating points, which another prior would undo. Leave out --prior.")
        self.temperature, self.limit = calibration.temperature, calibration.limit
        self.register_buffer("shift", calibration.shift(counts, prior))
        self.register_buffer("boosts", torch.tensor([points[c].boost if c in points else 0.0 for c in classes]))

    def forward(self, logits: Tensor, distances: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        scaled = logits / self.temperature + self.shift
        is_far = distances < 0 if self.limit is None else distances > self.limit
        return scaled.softmax(1), (scaled + self.boosts).argmax(1), is_far


class Response(NamedTuple):
    features: Tensor  # as the head reads them
    logits: Tensor
    distances: Tensor  # 0 for a model that has no `Novelty`


class Predictor(nn.Module):
    """`body` is a fixed encoder's, if the network is a head."""

    def __init__(self, body: Body | None, network: Classifier, novelty: Novelty | None) -> None:
        super().__init__()
        self.body, self.network, self.novelty = body or nn.Identity(), network, novelty
        self.eval()

    def forward(self, pixels: Tensor) -> Response:
        """Takes (N, H, W, 3) 8-bit pixels."""
        return self.respond(self.body(pixels.permute(0, 3, 1, 2).float()))

    def respond(self, examples: Tensor) -> Response:
        """The rest of the road, from what the network learnt from: embeddings, or (N, 3, H, W) pixels."""
        features, logits = self.network(examples)
        with in_float32():
            distances = torch.zeros_like(logits[:, 0]) if self.novelty is None else self.novelty(examples)
            return Response(features, self.network.rule(features, logits), distances)
