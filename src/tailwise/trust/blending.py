"""Finding out, on held-out images, how much the classes' names should count beside a head."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from tailwise.catalogue.answers import Answers
from tailwise.common import arrays
from tailwise.data.examples import Examples
from tailwise.heads import fitting, names
from tailwise.heads.names import Evidence, Prior, Words
from tailwise.methods.learner import Learner
from tailwise.networks.head import Names
from tailwise.trust import withholding
from tailwise.trust.validation import Folds

_TINY, _LARGE, _FEWEST_LARGE = 5, 10, 3  # images in a class, and classes
_OF_CLASS, _MOST_WORTH, _MOST_LOGITS = 12, 4, 2**17  # of the evidence from one fold
_TRUSTED = 0.5


@dataclass(frozen=True, eq=False)
class Blend:
    """The `classes` are those of the `folds`, and then any that have no images."""

    learner: Learner
    folds: Folds
    words: Words
    classes: tuple[str, ...]
    units: float  # of the head's logits
    is_balanced: bool  # or else they favour the large classes
    plain: Answers | None  # the head's own, from those folds

    @cached_property
    def _data(self) -> Examples:
        return replace(self.folds.data, classes=self.classes)

    @cached_property
    def _length(self) -> float:
        return float(np.linalg.norm(self._data.values(slice(None, None, 1 + len(self._data) // 1024)), axis=1).mean())

    @cached_property
    def _sums(self) -> np.ndarray:
        return self._data.sums()

    @cached_property
    def prior(self) -> Prior:
        return Prior.of(self.words, self._sums, self._data.counts, self._length)

    def _without(self, is_held: np.ndarray) -> Prior:
        held = self._data.select(is_held)
        return Prior.of(self.words, self._sums - held.sums(), self._data.counts - held.counts, self._length)

    def _places(self, answers: Answers) -> np.ndarray:
        """Among the rows of the folds."""
        order = np.argsort(self.folds.rows)
        return order[np.searchsorted(self.folds.rows[order], answers.rows)]

    @cached_property
    def _is_fair(self) -> np.ndarray:
        return ~self.folds.samples.is_known_to_adapters[self.folds.rows]

    @cached_property
    def _evidence(self) -> list[tuple[int, Evidence]]:
        """Each with its fold."""
        return [*self._as_they_are(), *self._cut_down()]

    def _as_they_are(self) -> Iterator[tuple[int, Evidence]]:
        if self.plain is None:
            return
        places, numbers = self._places(self.plain), self.folds.numbers
        is_scored = np.bincount(self.plain.labels[self._is_fair[places]], minlength=len(self.classes)) > 0
        for fold in np.unique(numbers[places][self._is_fair[places]]).tolist():
            own = np.flatnonzero((numbers[places] == fold) & self._is_fair[places])
            own = own[self._some(self.plain.labels[own])]
            prior, data = self._without(numbers == fold), self._data.select(places[own])
            yield fold, self._evidence_of(prior, data, self.plain.logits[own], is_scored)

    def _cut_down(self) -> Iterator[tuple[int, Evidence]]:
        """A tiny class has next to no image to hold out, so large ones stand in for it."""
        counts, is_trusted = self._data.counts, self.prior.trust > _TRUSTED
        sizes, is_large = np.sort(counts[(counts < _TINY) & is_trusted]), counts >= _LARGE
        if not len(sizes) or is_large.sum() < _FEWEST_LARGE:
            return
        rows = withholding.sample(self._data, is_large)
        data, count = (
            self._data.select(rows),
            max(1, min(round(len(sizes) / len(counts) * is_large.sum()), is_large.sum() // 3)),
        )
        cuts = list(
            withholding.cuts(data.labels, self.folds.numbers[rows], is_large & is_trusted, sizes.tolist(), count)
        )
        heads = fitting.scorers([(self.learner, ~cut.is_taught) for cut in cuts], data)
        for cut, scores in zip(cuts, heads, strict=True):
            taught, own = data.select(cut.is_taught), np.flatnonzero(cut.is_asked & self._is_fair[rows])
            if len(asked := data.select(own[self._some(data.labels[own])])):
                prior = Prior.of(self.words.among(is_large), taught.sums(), taught.counts, self._length)
                yield cut.fold, self._evidence_of(prior, asked, scores(asked).numpy(), is_large)

    def _some(self, labels: np.ndarray) -> np.ndarray:
        order = withholding.in_turns(labels)[: max(1, _MOST_LOGITS // len(self.classes))]
        return order[arrays.turns(labels)[order] < _OF_CLASS]

    def _evidence_of(self, prior: Prior, data: Examples, logits: np.ndarray, among: np.ndarray) -> Evidence:
        """Each of the classes in that mask weighs the same, as far as a few images can bear it."""
        logits = self._padded(logits) - (0 if self.is_balanced else np.log(prior.counts.clip(1)))
        terms = prior.terms(data.values(), self.units * logits)[:, among].astype(np.float32)
        sizes = data.counts
        worth = (np.median(sizes[sizes > 0]) / sizes[data.labels]).clip(max=_MOST_WORTH)
        return Evidence(terms, (among.cumsum() - 1)[data.labels], worth)

    def _padded(self, logits: np.ndarray) -> np.ndarray:
        return np.pad(logits, ((0, 0), (0, len(self.classes) - logits.shape[1])))

    @cached_property
    def _weights(self) -> dict[int | None, np.ndarray]:
        return {}

    def weights(self, without: int | None = None) -> np.ndarray:
        """From all the folds, or from all but one."""
        if without not in self._weights:
            others = [part for fold, part in self._evidence if fold != without]
            self._weights[without] = names.weights(self.prior.usual, others)
        return self._weights[without]

    def layer(self) -> Names:
        return self.prior.layer(self.weights(), self.units)

    def answers(self, plain: Answers, numbers: np.ndarray) -> Answers:
        """With the names. `numbers` are the folds that gave them, and no name is judged on the fold that it scores."""
        places, logits = self._places(plain), arrays.empty((len(plain), len(self.classes)), np.float32)
        for fold in np.unique(numbers[places]).tolist():
            layer = self._without(numbers == fold).layer(self.weights(fold), self.units)
            own = np.flatnonzero(numbers[places] == fold)
            for part in arrays.slices(len(own), max(len(self.classes), *self._data.shape)):
                given = self._data.values(places[own[part]]), self._padded(plain.logits[own[part]])
                logits[own[part]] = layer(*map(torch.from_numpy, given)).numpy()
        return replace(plain, of=replace(plain.of, classes=self.classes), logits=logits)
