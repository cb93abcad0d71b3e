"""A model as a command leaves it: an encoder, a network with its rule, and a catalogue."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from tailwise.catalogue.catalogue import Catalogue
from tailwise.catalogue.samples import Samples
from tailwise.common.lazy import Lazy, ready
from tailwise.encoders.encoder import Encoder
from tailwise.networks.backbones.origin import Origin
from tailwise.networks.body import Body
from tailwise.networks.classifier import Classifier
from tailwise.networks.predictor import Calibration, Decision, Novelty, Predictor, Thresholds
from tailwise.store.parts import Stamp
from tailwise.store.records import Records


@dataclass(frozen=True, eq=False)
class Trained:
    encoder: Encoder
    network: Classifier
    novelty: Novelty | None
    calibration: Calibration
    classes: tuple[str, ...]
    counts: np.ndarray  # how many images each class has been trained on
    levels: np.ndarray
    arrivals: np.ndarray  # the phase, counted from 1, that brought each class
    phases: int
    run: dict[str, Any]  # the latest phase's "settings", and digests of its "data" and "parent" model
    records: Records
    open_catalogue: Lazy[Catalogue]
    id: Lazy[str | None] = field(default_factory=lambda: ready(None))  # by which its children know it
    folder: Path | None = None  # where it, or the model that it came from, is saved
    stamps: tuple[Stamp, ...] = ()  # of the large files there that were found sound as they were read
    is_saved: bool = False  # whether that is its own folder
    origin: Origin = field(default_factory=Origin)  # the backbone's
    is_shared: bool = False  # whether this is a copy whose catalogue is empty

    @property
    def catalogue(self) -> Catalogue:
        """A saved one is read on first use, which predicting never makes."""
        return self.open_catalogue()

    @property
    def has_several_labels(self) -> bool:
        return bool(self.calibration.labels)

    def classed(self) -> Samples:
        """Its samples under one of its classes each. Of several labels that is the rarest."""
        samples = self.catalogue.samples
        return samples.by_rarest().with_classes(self.classes) if self.has_several_labels else samples

    def with_catalogue(self, catalogue: Catalogue) -> Self:
        """As a new model. Its id depends on what it is, and not on when it was made."""
        about = [self.classes, self.calibration.model_dump(), len(catalogue.decisions.changes)]
        digest, samples = hashlib.sha256(json.dumps(about).encode()), catalogue.samples
        weights = (value.detach().cpu().numpy() for value in self.network.state_dict().values())
        for values in (*weights, samples.ids, samples.labels, samples["role"]):
            digest.update(values.tobytes())
        return replace(self, open_catalogue=ready(catalogue), id=ready(digest.hexdigest()[:16]), is_saved=False)

    def predictor(self) -> Predictor:
        """From pixels."""
        return self.encoder.predictor(self.network, self.novelty)

    def of_stored(self) -> Predictor:
        """From what the catalogue stores, which may be embeddings."""
        return Predictor(None, self.network, self.novelty)

    def halves(self) -> tuple[Body, Predictor]:
        """The road in two parts: from pixels to embeddings, and on from those."""
        return self.encoder.halves(self.network, self.novelty)

    def decision(self, prior: str | None = None, *, always_answer: bool = False) -> Decision:
        calibration = self.calibration.model_copy(update={"limit": None}) if always_answer else self.calibration
        return (Thresholds if self.has_several_labels else Decision)(calibration, self.classes, self.counts, prior)
