"""Whether an encoder whose numbers are rounded still gives each class its answers. All here works on embeddings."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tailwise.networks.predictor import Decision, Predictor

_MAGNIFIED = 1.5  # since new images lie nearer to the edges of their classes than those that were learnt
_DRAWS, _AT_A_TIME = 16, 4096
MOST_LOST, MOST_WIDENED = 0.02, 1.15


@dataclass(frozen=True)
class Allowance:
    """What an export does about rounding: it takes `bias` off each embedding, and widens its limits by `reach`."""

    bias: Tensor
    reach: float
    errors: Tensor  # what is left of each image's error

    @classmethod
    def of(cls, exact: np.ndarray, rough: np.ndarray, rest: Predictor, *, are_typical: bool) -> "Allowance":
        """Like images, such as a fixed camera's, are all moved the same way, and often by more than they differ."""
        errors = torch.from_numpy(rough - exact)
        bias = errors.mean(0) * are_typical
        errors = _MAGNIFIED * (errors - bias)
        reach = (errors @ rest.novelty.whitening).norm(dim=1).quantile(0.9) if rest.novelty else 0
        return cls(bias, float(reach), errors)

    def limits(self, decision: Decision) -> Tensor:
        """An error is all but at right angles to the way from an image to its class's mean."""
        return (decision.limits.square() + self.reach**2).sqrt()

    def widening(self, decision: Decision) -> float:
        return float((self.limits(decision) / decision.limits).nan_to_num(1).max())


def lost_recall(
    embeddings: np.ndarray, labels: np.ndarray, errors: Tensor, rest: Predictor, exact: Decision, rough: Decision
) -> np.ndarray:
    """How much recall each class loses when `errors` like these are added to its `embeddings`."""
    vectors, rng = torch.from_numpy(embeddings), np.random.default_rng(0)

    @torch.no_grad()
    def hits(decision: Decision, moved: Tensor) -> np.ndarray:
        parts = zip(moved.split(_AT_A_TIME), np.split(labels, range(_AT_A_TIME, len(labels), _AT_A_TIME)), strict=True)
        found = [decision(*rest.respond(part)[1:]).finds(own) for part, own in parts]
        return np.bincount(labels, np.concatenate(found), len(decision.limits))

    after = np.mean(
        [hits(rough, vectors + errors[rng.integers(len(errors), size=len(labels))]) for _ in range(_DRAWS)], 0
    )
    return (hits(exact, vectors) - after) / np.bincount(labels, minlength=len(after)).clip(1)
