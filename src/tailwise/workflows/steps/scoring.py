"""The images that a model is scored on without having learnt them: those that it was given, or else held out."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tailwise.catalogue.answers import Answers
from tailwise.catalogue.catalogue import Catalogue
from tailwise.catalogue.samples import HELD_OUT, Samples
from tailwise.data.examples import Examples
from tailwise.engine.hardware import Hardware
from tailwise.networks.predictor import Predictor
from tailwise.trust import answering


class Split(NamedTuple):
    images: Samples  # all stored
    is_learnt: np.ndarray

    @property
    def examples(self) -> Examples:
        """Those that are scored."""
        return self.images.examples(~self.is_learnt)


def has_validation(catalogue: Catalogue, arrivals: np.ndarray) -> bool:
    """Whether it has validation images that were given, unless a class has come since then without any."""
    images = catalogue.measured.get("validation")
    if images is None or not images.is_stored.any():
        return False
    return bool((images.counts > 0)[arrivals > images["phase"].max()].all())


def held_rows(samples: Samples) -> Samples:
    return samples.select((samples["role"] == HELD_OUT) & samples.is_stored)


def splits(catalogue: Catalogue, arrivals: np.ndarray, *, keep_copies: bool = False) -> dict[str, Split]:
    """Those that have an image to score."""
    stored = {name: images for name, images in catalogue.measured.items() if images.is_stored.all()}
    if not has_validation(catalogue, arrivals):
        stored["validation"] = held_rows(catalogue.samples)
    found = {
        name: Split(
            images, np.zeros(len(images), bool) if keep_copies else answering.learnt(images, catalogue.samples, name)
        )
        for name, images in sorted(stored.items(), reverse=True)
        if len(images)
    }
    return {name: split for name, split in found.items() if len(split.examples)}


def answers(given: Mapping[str, Split], predictor: Predictor, hardware: Hardware) -> dict[str, Answers]:
    return {name: answering.of_measured(predictor, *split, hardware) for name, split in given.items()}
