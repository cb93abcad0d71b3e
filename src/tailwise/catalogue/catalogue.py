"""All that a model remembers and that predicting does not need."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from tailwise.catalogue.answers import Answers
from tailwise.catalogue.decisions import Decisions
from tailwise.catalogue.samples import Samples, table_of
from tailwise.data.examples import Examples

MEASURED = ("validation", "test", "calibration")
# Answers for the model's own samples. "folds" are the cross-validation's, "fair" the same without the luck of having
# chosen the head on them, and "parted" those with look-alikes apart. "trial" are of a network that was carried on.
FOLDS, FAIR, PARTED, TRIAL = OWN = ("folds", "fair", "parted", "trial")


@dataclass(frozen=True, eq=False)
class Catalogue:
    samples: Samples
    decisions: Decisions = field(default_factory=Decisions)
    measured: Mapping[str, Samples] = field(default_factory=dict)  # images that are never learnt, by their use
    answers: Mapping[str, Answers] = field(default_factory=dict)  # by a name from `OWN` or `MEASURED`
    thumbnails: Mapping[bytes, str] = field(default_factory=dict)  # for the report: JPEG in base64, by a sample's id
    specimens: Mapping[bytes, np.ndarray] = field(default_factory=dict)  # a few samples' pixels, to check an export on
    texts: Mapping[str, np.ndarray] = field(default_factory=dict)  # the embeddings of the classes' words

    @classmethod
    def empty(cls, classes: tuple[str, ...]) -> "Catalogue":
        """A shared copy's."""
        nothing = Examples.of(np.zeros((0, 1), np.float32), np.arange(0), ())
        return cls(Samples(classes, table_of(0), nothing), Decisions().with_classes(classes))
