"""The one road from pixels to an answer, which `predict`, `evaluate`, `find` and the export all take."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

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


class LabelRule(Options):
    """Where an image may have several labels: it gets this one if its logit reaches `cutoff`."""

    slope: float = Field(gt=0)  # and the offset, from the logit to calibrated log-odds
    offset: float
    cutoff: float


class Calibration(Options):
    """`learnt_counts` are how common the network's logits take each class to be; without them, equally."""

    temperature: float = Field(1.0, gt=0)
    learnt_counts: tuple[NonNegativeInt, ...] = ()
    limit: float | None = None  # the distance past which an image is unknown
    is_from_user: bool = False  # whether the temperature and the limits were fitted to images that the user gave
    operating_points: dict[str, OperatingPoint] = Field(default_factory=dict)
    class_limits: dict[str, float] = Field(default_factory=dict)  # wider ones, for images taken to be of these classes
    prior_share: float = Field(0.0, ge=0, le=1)  # how much of the correction for the classes' sizes is taken back
    labels: dict[str, LabelRule] = Field(default_factory=dict)  # all of them, if an image may have several

    def limits(self, classes: Sequence[str]) -> np.ndarray:
        return np.array([max(self.limit or np.inf, self.class_limits.get(name, 0)) for name in classes])

    def widened(self, limit: float | None, class_limits: Mapping[str, float]) -> Self:
        """With no limit narrower than these. A model that has none gets none."""
        if self.limit is None:
            return self
        limit = max(self.limit, limit or 0)
        both = {name: max(value, self.class_limits.get(name, 0)) for name, value in class_limits.items()}
        wider = {name: value for name, value in sorted((self.class_limits | both).items()) if value > limit}
        return self.model_copy(update={"limit": limit, "class_limits": wider})

    def renamed(self, names: Mapping[str, str], dropped: Collection[str] = ()) -> Self:
        """Classes that are merged get the wider limit, and the higher recall."""
        limits = sorted(self.class_limits.items(), key=lambda entry: entry[1])
        points = sorted(self.operating_points.items(), key=lambda entry: entry[1].recall)
        parts: dict[str, list[Any]] = {
            "class_limits": limits,
            "operating_points": points,
            "labels": [*self.labels.items()],
        }
        kept = {key: {names.get(n, n): value for n, value in part if n not in dropped} for key, part in parts.items()}
        return self.model_copy(update=kept)

    def shift(self, counts: np.ndarray, prior: str | None) -> Tensor:
        """What to add to the logits, once divided by the temperature, to assume `prior` in place of their own."""
        own = self.learnt_counts or np.ones_like(counts)
        wanted = own
        if prior is not None:
            wanted = counts if choose("prior", prior, ["uniform", "training"]) == "training" else np.ones_like(counts)
        return torch.from_numpy(np.log(np.maximum(wanted, 1) / np.maximum(own, 1))).float()


class Novelty(nn.Module):
    """The Mahalanobis distance from an embedding to the nearest of some `means`."""

    centre: Tensor
    whitening: Tensor
    means: Tensor  # centred and whitened

    def __init__(self, centre: Tensor, whitening: Tensor, means: Tensor, unit: float = 1) -> None:
        super().__init__()
        self.unit = unit  # the scale of its distances, which is 1 unless the covariance's own scale was left in
        for name, value in {"centre": centre, "whitening": whitening, "means": means}.items():
            self.register_buffer(name, value.float().contiguous())

    def forward(self, embeddings: Tensor) -> Tensor:
        points = (embeddings - self.centre) @ self.whitening
        nearest = (self.means.square().sum(1) - 2 * points @ self.means.T).argmin(1)
        return (points - self.means[nearest]).square().sum(1).sqrt()


class Verdict(NamedTuple):
    probabilities: Tensor
    chosen: Tensor  # the best guess, which is a mask of the classes where an image may have several
    is_far: Tensor  # whether the answer is unknown all the same

    @property
    def answers(self) -> np.ndarray:
        """The labels that the user gets, with -1 for unknown."""
        return np.where(self.is_far.numpy(), -1, self.chosen.numpy())

    def finds(self, labels: np.ndarray) -> np.ndarray:
        """Whether the user gets each image's label."""
        if self.chosen.ndim == 1:
            return self.answers == labels
        return self.chosen.numpy()[np.arange(len(labels)), labels] & ~self.is_far.numpy()


class Decision(nn.Module):
    """The one rule from logits and distances to an answer. Every score, `predict`, `find` and the export call it."""

    offsets: Tensor
    boosts: Tensor
    limits: Tensor

    def __init__(
        self, calibration: Calibration, classes: Sequence[str], counts: np.ndarray, prior: str | None = None
    ) -> None:
        super().__init__()
        points = calibration.operating_points
        if points and prior is not None:
            raise TailwiseError("This model has operating points, which another prior would undo. Leave out --prior.")
        self.temperature, self.has_limits = calibration.temperature, calibration.limit is not None
        offsets = calibration.shift(counts, prior)
        if prior is None:  # in the logits' own units, so that no temperature changes a label
            offsets += torch.from_numpy(calibration.prior_share * np.log(np.maximum(counts, 1)) / self.temperature)
        self.register_buffer("offsets", offsets)
        self.register_buffer("boosts", torch.tensor([points[c].boost if c in points else 0.0 for c in classes]))
        self.register_buffer("limits", torch.from_numpy(calibration.limits(classes)).float())

    def evidence(self, logits: Tensor) -> Tensor:
        """Log probabilities, up to a constant for each image."""
        return logits / self.temperature + self.offsets

    def preferences(self, logits: Tensor) -> Tensor:
        """The highest is chosen."""
        return self.evidence(logits) + self.boosts

    def forward(self, logits: Tensor, distances: Tensor) -> Verdict:
        chosen = self.preferences(logits).argmax(1)
        return Verdict(self.evidence(logits).softmax(1), chosen, distances > self.limits[chosen])


class Thresholds(Decision):
    """The rule where an image may have several labels. Each is decided alone, and one limit holds for all."""

    slopes: Tensor
    cutoffs: Tensor

    def __init__(
        self, calibration: Calibration, classes: Sequence[str], counts: np.ndarray, prior: str | None = None
    ) -> None:
        if prior is not None:
            raise TailwiseError("With several labels an image, each has its own threshold. Leave out --prior.")
        super().__init__(calibration, classes, counts)
        for name in ("slope", "offset", "cutoff"):
            self.register_buffer(f"{name}s", torch.tensor([getattr(calibration.labels[c], name) for c in classes]))

    def evidence(self, logits: Tensor) -> Tensor:
        """Log-odds."""
        return logits * self.slopes + self.offsets

    def preferences(self, logits: Tensor) -> Tensor:
        """All that reach 0 are chosen."""
        return logits + self.boosts - self.cutoffs

    def forward(self, logits: Tensor, distances: Tensor) -> Verdict:
        return Verdict(self.evidence(logits).sigmoid(), self.preferences(logits) >= 0, distances > self.limits[0])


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
        return self.respond(self.body(pixels.float().permute(0, 3, 1, 2)))

    def respond(self, examples: Tensor) -> Response:
        """The rest of the road, from what the network learnt from: embeddings, or (N, 3, H, W) pixels."""
        features, logits = self.network.answer(examples)
        with in_float32():
            distances = torch.zeros_like(logits[:, 0]) if self.novelty is None else self.novelty(examples)
            return Response(features, logits, self.network.distances(examples, distances))
