"""Cross-validation: an answer for each image from a head that never saw it. Most that is said of trust rests on it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from tailwise.catalogue import copies
from tailwise.catalogue.answers import Answers, preferred
from tailwise.catalogue.catalogue import FAIR, FOLDS, PARTED, TRIAL
from tailwise.catalogue.samples import Samples
from tailwise.data.examples import Examples
from tailwise.networks.predictor import Novelty
from tailwise.trust import folds, look_alikes, novelty

_MOST_LOGITS = 2**28
_CROSS_VALIDATED = (
    "The validation scores are from a cross-validation that keeps groups and look-alike images together. The saved "
    "model also learnt from the validation images."
)
_ADAPTED = (
    "The validation scores are from a cross-validation, of those images only that the adapters did not learn. The "
    "saved model's head also learnt from them."
)
_TRIAL = "The validation scores are those of a trial run. The saved model also learnt from the validation images."


@dataclass(frozen=True, eq=False)
class Folds:
    """The images that are learnt and have an embedding, in their own order, dealt into folds.

    Each part is worked out when it is first needed.
    """

    samples: Samples
    seed: int
    is_new: np.ndarray | None = None  # if each fold needs both an old and a new image of every class that has them
    joins_look_alikes: bool = True

    @cached_property
    def rows(self) -> np.ndarray:
        return self.samples.taught_rows

    @cached_property
    def part(self) -> Samples:
        return self.samples.select(self.rows)

    @cached_property
    def data(self) -> Examples:
        return self.part.examples()

    @cached_property
    def clusters(self) -> np.ndarray:
        return look_alikes.clusters(self.part) if self.joins_look_alikes else copies.related(self.part)

    @cached_property
    def numbers(self) -> np.ndarray:
        """Each image's fold."""
        strata = self.data.labels if self.is_new is None else 2 * self.data.labels + self.is_new[self.rows]
        return folds.deal(strata, self.clusters, self.seed)

    @cached_property
    def _in_spread(self) -> np.ndarray:
        return novelty.in_spread(self.data.labels, copies.pictures_by_class(self.part))

    @cached_property
    def distances(self) -> np.ndarray:
        """From the images of the other folds."""
        turns = folds.for_distances(self.data.labels, self.clusters, self.numbers)
        return novelty.out_of_fold(self.data, self._in_spread, turns)

    def novelty(self) -> Novelty:
        """The distance from all of the images."""
        return novelty.fit(self.data, self._in_spread)

    def fair_distances(self) -> tuple[np.ndarray, Samples]:
        """With their images. Those that adapters learnt lie too close, and count only in a class that has no other."""
        is_fair = preferred(self.data.labels, ~self.samples.is_known_to_adapters[self.rows])
        return self.distances[is_fair], self.part.select(is_fair)

    def parted(self) -> Self | None:
        """Dealt again with look-alikes apart, or None if none are together."""
        other = replace(self, joins_look_alikes=False)
        return other if other.clusters.max() > self.clusters.max() else None

    def asked(self, among: np.ndarray | bool = True) -> np.ndarray:
        """A mask of the images that are to get an answer. Past a limit, the large classes send only some."""
        is_free, labels = (self.numbers != folds.NEVER) & among, self.data.labels
        if is_free.sum() > (most := _MOST_LOGITS // len(self.data.classes)):
            turns = self.data.select(is_free).in_turns(np.bincount(labels))
            is_free[np.flatnonzero(is_free)[turns[most:]]] = False
        return is_free

    def answers(self, asked: np.ndarray, logits: np.ndarray) -> Answers:
        distances = np.nan_to_num(self.distances[asked])
        return Answers(self.samples, self.rows[asked], logits, distances, self.clusters[asked])


class Forecast(NamedTuple):
    own: Answers  # of heads like the model's, to calibrate it on
    reported: Answers  # without the luck of having chosen the head on them
    kinds: Mapping[str, Answers]  # for "new_scenes" and, if look-alikes were kept together, for more "like_these"
    note: str


def forecast(answers: Mapping[str, Answers]) -> Forecast | None:
    """From a catalogue's answers. A head that never saw an image is no fair judge of it if the adapters did."""
    unseen = {
        name: part
        for name in (FOLDS, FAIR, PARTED, TRIAL)
        if name in answers
        and len(part := answers[name].select(~answers[name].of.is_known_to_adapters[answers[name].rows]))
    }
    if (own := unseen.get(FOLDS) or unseen.get(TRIAL)) is None:
        return None
    reported = unseen.get(FAIR, own)
    kinds = {"new_scenes": reported} | ({"like_these": unseen[PARTED]} if PARTED in unseen else {})
    if len(kinds) > 1 and own.of["is_sampled"].any():  # adapters left some out by chance, and the rest by their look
        first, second = reported.samples, unseen[PARTED].samples
        masks = ~first["is_sampled"], second["is_sampled"] | (second["phase"] > 1)
        kinds = {kind: one.preferring(mask) for (kind, one), mask in zip(kinds.items(), masks, strict=True)}
    if own.of["is_adapted"].any():
        return Forecast(own, reported, kinds, _ADAPTED)
    return Forecast(own, reported, kinds, _CROSS_VALIDATED) if FOLDS in unseen else Forecast(own, own, {}, _TRIAL)
