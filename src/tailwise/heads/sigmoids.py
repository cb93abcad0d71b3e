"""A logistic head for each label, whose positives weigh as much as its negatives. All are solved side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from torch import Tensor

from tailwise.data.examples import Examples
from tailwise.data.tags import NO, YES
from tailwise.heads.softmax import IN_MEMORY, inputs
from tailwise.networks.head import Standardiser

_WEIGHTS_AT_A_TIME, _CELLS_AT_A_TIME = 2**19, 2**24
_MOST_SLOPE = 3.0  # logits for a standard deviation of a name's score


@dataclass(frozen=True, eq=False)
class Problem:
    """Only the values of `data` count. `words` has a text's embedding for each label, or zeros."""

    data: Examples
    states: np.ndarray
    standardiser: Standardiser
    words: np.ndarray | None = None

    def logits(self, weights: Tensor) -> np.ndarray:
        """Shaped (images, heads), for `weights` shaped (heads, width + 1)."""
        parts = (inputs(self.data.values(part), self.standardiser) @ weights.T for part in self.data.slices())
        return torch.cat(list(parts)).numpy()

    def solved(
        self, left_out: Sequence[np.ndarray], decay: float, iterations: int, start: Tensor | None = None
    ) -> Tensor:
        """Weights shaped (masks, labels, width + 1). They are NaN where no positive or no negative is left."""
        masks, (count, labels) = np.stack(left_out, 1), self.states.shape
        size = max(1, min(_WEIGHTS_AT_A_TIME // self.data.shape[0], _CELLS_AT_A_TIME // count) // len(left_out))
        runs = [slice(first, first + size) for first in range(0, labels, size)]
        with torch.inference_mode():
            return torch.cat([self._solved(masks, run, decay, iterations, start) for run in runs], 1)

    def _solved(self, masks: np.ndarray, run: slice, decay: float, iterations: int, start: Tensor | None) -> Tensor:
        states = self.states[:, None, run]
        positives, negatives = (
            torch.from_numpy((states == kind) & ~masks[..., None]).flatten(1).float() for kind in (YES, NO)
        )
        sizes = positives.sum(0), negatives.sum(0)
        signed = (positives / sizes[0].clamp(min=1) - negatives / sizes[1].clamp(min=1)) / 2  # each image's weight
        centres = self._by_names(run, masks.shape[1], signed, sizes[0])
        parts = list(self.data.slices())
        kept = [inputs(self.data.values(part), self.standardiser) for part in parts if len(self.data) <= IN_MEMORY]

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weights = torch.from_numpy(flat).float().view(centres.shape)
            gradient = decay * (weights - centres)
            gradient[:, -1] *= 0.01  # the bias is all but free
            loss = float((gradient * (weights - centres)).double().sum()) / 2
            for number, part in enumerate(parts):
                values = kept[number] if kept else inputs(self.data.values(part), self.standardiser)
                margins = -signed[part].sign() * (values @ weights.T)
                loss += float((signed[part].abs() * F.softplus(margins)).double().sum())
                gradient -= (signed[part] * margins.sigmoid()).T @ values
            return loss, gradient.flatten().double().numpy()

        first = (centres if start is None else start[:, run].flatten(0, 1).nan_to_num()).flatten().double().numpy()
        options = {"maxiter": iterations, "ftol": 1e-7, "gtol": 1e-6}
        found = torch.from_numpy(minimize(objective, first, jac=True, method="L-BFGS-B", options=options).x).float()
        found = found.view(centres.shape).masked_fill((sizes[0] * sizes[1] == 0)[:, None], np.nan)
        return found.view(masks.shape[1], -1, centres.shape[1])

    def _by_names(self, run: slice, masks: int, signed: Tensor, positives: Tensor) -> Tensor:
        """The weights decay towards these: a name's direction, as far as it clearly parts the label's own images."""
        if self.words is None:
            return torch.zeros(signed.shape[1], self.data.shape[0] + 1)
        rows = F.pad(torch.from_numpy(self.words[run]).float(), (0, 1))
        scores = torch.from_numpy(self.logits(rows))
        spreads = scores.std(0).clamp(min=1e-12)
        gaps = 2 * (signed * (scores / spreads).repeat(1, masks)).sum(0)
        slopes = (gaps - positives.clamp(min=1).rsqrt()).clamp(0, _MOST_SLOPE)
        return slopes[:, None] * (rows / spreads[:, None]).repeat(masks, 1)
