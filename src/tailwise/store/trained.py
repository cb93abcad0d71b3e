"""Everything that a phase of training leaves behind."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tailwise.data.imageset import ImageSet
from tailwise.networks.classifier import Classifier
from tailwise.networks.encoders import Extractor
from tailwise.networks.predictor import Calibration, Predictor
from tailwise.store.records import Records


@dataclass(frozen=True)
class Trained:
    extractor: Extractor | None  # if there is one, `network` and `memory` work on its features
    network: Classifier
    calibration: Calibration
    classes: tuple[str, ...]
    counts: np.ndarray  # the images that each class has been trained on, over all phases
    levels: np.ndarray
    arrivals: np.ndarray  # the phase, counted from 1, that brought each class
    memory: ImageSet
    phases: int
    run: dict[str, Any]  # the latest phase's "settings", and digests of its "data" and "parent" model
    records: Records

    def predictor(self, prior: str | None) -> Predictor:
        shift = self.calibration.shift(self.counts, prior)
        encoder = self.extractor.encoder if self.extractor else None
        return Predictor(encoder, self.network, self.calibration.temperature, shift).eval()
