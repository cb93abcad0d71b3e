"""Temperature scaling (Guo et al., "On Calibration of Modern Neural Networks")."""

import math

import torch.nn.functional as F
from scipy.optimize import minimize_scalar
from torch import Tensor


def fit_temperature(logits: Tensor, labels: Tensor, shift: Tensor) -> float:
    """The T for which softmax(logits / T + shift) best explains the labels.

    They are smoothed as in Platt scaling, or a hold-out without mistakes would drive T to 0.
    """

    def loss(log_temperature: float) -> float:
        scaled = logits / math.exp(log_temperature) + shift
        return float(F.cross_entropy(scaled, labels, label_smoothing=1 / (len(labels) + 2)))

    return math.exp(minimize_scalar(loss, bounds=(-6, 6), method="bounded").x)
