"""A model as a phase leaves it: an encoder, a catalogue and a head."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from tailwise.data.catalogue import Catalogue
from tailwise.networks.backbones.origin import Origin
from tailwise.networks.body import Body
from tailwise.networks.classifier import Classifier
from tailwise.networks.encoder import Encoder
from tailwise.networks.predictor import Calibration, Decision, Novelty, Predictor
from tailwise.store.records import Records


@dataclass(frozen=True)
class Trained:
    encoder: Encoder | None  # with one, `network` is a head and the catalogue keeps embeddings; else it keeps pixels
    catalogue: Catalogue
    network: Classifier
    novelty: Novelty | None
    calibration: Calibration
    levels: np.ndarray
    arrivals: np.ndarray  # the phase, counted from 1, that brought each class
    phases: int
    run: dict[str, Any]  # the latest phase's "settings", and digests of its "data" and "parent" model
    records: Records
    folder: Path | None = None  # where it, or the model that it came from, is saved
    origin: Origin = field(default_factory=Origin)  # the backbone's
    # A few training images as a fixed encoder takes them, by the hash of their pixels. An export is checked on these.
    samples: Mapping[bytes, np.ndarray] = field(default_factory=dict)
    is_shared: bool = False  # whether this is a copy whose catalogue has only the counts

    @property
    def classes(self) -> tuple[str, ...]:
        return self.catalogue.classes

    def predictor(self) -> Predictor:
        return Predictor(self.encoder.body if self.encoder else None, self.network, self.novelty)

    def halves(self) -> tuple[Body, Predictor]:
        """The road in two parts: from pixels to embeddings, and on from those."""
        if self.encoder:
            return self.encoder.body, Predictor(None, self.network, self.novelty)
        rest = copy.copy(self.network)
        rest._modules = self.network._modules | {"encoder": nn.Identity()}
        return self.network.encoder.eval(), Predictor(None, rest, None)

    def decision(self, prior: str | None = None, *, always_answer: bool = False) -> Decision:
        calibration = self.calibration.model_copy(update={"limit": None}) if always_answer else self.calibration
        return Decision(calibration, self.classes, self.catalogue.counts, prior)
