"""Fitting a `Calibration` to answers.

The temperature is as in Guo et al., "On Calibration of Modern Neural Networks".
"""

import math
from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize_scalar
from torch import Tensor

from tailwise.evaluation import thresholds
from tailwise.evaluation.answers import Answers
from tailwise.networks.predictor import Calibration, OperatingPoint


def fit_temperature(logits: Tensor, labels: Tensor, shift: Tensor) -> float:
    """The T for which softmax(logits / T + shift) best explains the labels.

    They are smoothed as in Platt scaling, or a hold-out without mistakes would drive T to 0.
    """

    def loss(log_temperature: float) -> float:
        scaled = logits.double() / math.exp(log_temperature) + shift
        return float(F.cross_entropy(scaled, labels, label_smoothing=1 / (len(labels) + 2)))

    return math.exp(minimize_scalar(loss, bounds=(-6, 6), method="bounded").x)


def temperature(answers: Answers, calibration: Calibration) -> float | None:
    """None if the answers are too few, or leave out most of the classes."""
    classes = len(answers.of.images.classes)
    counts = np.bincount(answers.labels, minlength=classes)
    if counts.sum() < 10 or 2 * np.count_nonzero(counts) <= classes:
        return None
    rows = slice(None, None, 1 + len(answers.labels) * classes // 2**24)
    shift = calibration.shift(counts, "training")  # to these images' own prior
    return fit_temperature(answers.logits[rows], torch.from_numpy(answers.labels[rows]), shift)


def shortfall(answers: Answers | None, name: str, recall: float) -> str | None:
    """Why these answers cannot support that recall, if they cannot."""
    count = 0 if answers is None else int((answers.of.images.entries["label"] == name).sum())
    if count < (needed := thresholds.images_needed(recall)):
        return (
            f"a recall of {recall:g} for {name!r} needs {needed:,} of its images to check it on, and there are {count}"
        )
    return None


def with_recalls(calibration: Calibration, answers: Answers, recalls: Mapping[str, float]) -> Calibration:
    classes = answers.of.images.classes
    wanted = {classes.index(name): recall for name, recall in recalls.items()}
    boosts = thresholds.boosts(answers.logits.numpy() / calibration.temperature, answers.labels, wanted)
    points = {classes[label]: OperatingPoint(recall=wanted[label], boost=boost) for label, boost in boosts.items()}
    return calibration.model_copy(update={"operating_points": points})
