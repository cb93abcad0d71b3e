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

from tailwise.catalogue.answers import Answers
from tailwise.catalogue.samples import Samples
from tailwise.networks.predictor import Calibration, Decision, Novelty, OperatingPoint
from tailwise.trust import novelty, thresholds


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
    classes = len(answers.of.classes)
    counts = np.bincount(answers.labels, minlength=classes)
    if counts.sum() < 10 or 2 * np.count_nonzero(counts) <= classes:
        return None
    rows = slice(None, None, 1 + len(answers.labels) * classes // 2**22)
    shift = calibration.shift(counts, "training")  # to these images' own prior
    return fit_temperature(torch.tensor(answers.logits[rows]), torch.from_numpy(answers.labels[rows]), shift)


def with_limits(calibration: Calibration, distances: np.ndarray, images: Samples, rule: Novelty) -> Calibration:
    """With limits that are also wide enough for these `images`, if they are enough to tell."""
    some = images.select(np.argsort(images["pixels"], kind="stable")[:512]).examples().values()
    limit, wider = novelty.limits(distances, images.labels, novelty.unrelated(rule, some))
    calibration = calibration.model_copy(update={"limit": calibration.limit or limit})
    return calibration.widened(limit, {images.classes[label]: value for label, value in wider.items()})


def shortfall(count: int, name: str, recall: float) -> str | None:
    """Why so many images of a class cannot support that recall, if they cannot."""
    if count < (needed := thresholds.images_needed(recall)):
        return (
            f"a recall of {recall:g} for {name!r} needs {needed:,} of its images to check it on, and there are {count}"
        )
    return None


def with_recalls(
    calibration: Calibration, answers: Answers, counts: np.ndarray, recalls: Mapping[str, float]
) -> Calibration:
    """An unknown image is a missed one, so those may use up only a small part of what a class may miss."""
    classes = answers.of.classes
    wanted = {classes.index(name): recall for name, recall in recalls.items()}
    answers = answers.select(np.isin(answers.labels, list(wanted)))
    labels, distances = answers.labels, answers.distances
    for label, recall in wanted.items():
        reach = np.quantile(distances[labels == label], 1 - (1 - recall) / 4, method="higher")
        calibration = calibration.widened(None, {classes[label]: 1.001 * float(reach)})
    decision = Decision(calibration, classes, counts)
    evidence, is_lost = decision.evidence(torch.tensor(answers.logits)), distances > decision.limits.numpy()[labels]
    boosts = thresholds.boosts(evidence.numpy(), labels, wanted, is_lost)
    points = {classes[label]: OperatingPoint(recall=wanted[label], boost=boost) for label, boost in boosts.items()}
    return calibration.model_copy(update={"operating_points": points})
