"""Everything that a phase of training leaves behind."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tailwise.data.imageset import ImageSet
from tailwise.networks.classifier import Classifier


@dataclass(frozen=True)
class Trained:
    network: Classifier
    classes: tuple[str, ...]
    counts: np.ndarray  # the images that each class has been trained on, over all phases
    levels: np.ndarray
    memory: ImageSet
    phases: int
    run: dict[str, Any]  # the latest phase's "settings", and digests of its "data" and "parent" model
    metrics: dict[str, Any]
    history: list[dict[str, Any]]
