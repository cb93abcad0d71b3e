"""What a phase has to learn, and what it starts from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from tailwise.catalogue.samples import Samples
from tailwise.networks.classifier import Classifier
from tailwise.store.trained import Trained


@dataclass(frozen=True)
class Start:
    """An earlier network, for those of its classes that remain."""

    network: Classifier
    classes: tuple[str, ...]
    levels: np.ndarray
    arrivals: np.ndarray
    method: str
    learnt_counts: tuple[int, ...]

    @classmethod
    def of(cls, parent: Trained, classes: Sequence[str], renamed: Mapping[str, str | None]) -> "Start | None":
        """`classes` come first in the new model. Where several are `renamed` to one, their parameters are averaged."""
        position: dict[str | None, int] = {name: label for label, name in enumerate(classes)}
        targets = np.array([position.get(renamed.get(name, name), -1) for name in parent.classes])
        old = np.flatnonzero(targets >= 0)
        if not len(old):
            return None
        known, counts = int(targets.max()) + 1, np.maximum(parent.counts[old], 1)
        shares = counts / np.bincount(targets[old], counts)[targets[old]]
        places = torch.from_numpy(np.stack([targets[old], old]))
        mix = torch.sparse_coo_tensor(
            places, torch.from_numpy(shares).float(), (known, len(targets)), check_invariants=True
        )
        firsts, learnt = old[np.unique(targets[old], return_index=True)[1]], parent.calibration.learnt_counts
        return cls(
            parent.network.regrouped(mix),
            tuple(classes[:known]),
            parent.levels[firsts],
            parent.arrivals[firsts],
            parent.run["settings"]["method"],
            learnt and tuple(np.bincount(targets[old], np.array(learnt)[old]).astype(int).tolist()),
        )


@dataclass(frozen=True)
class Lesson:
    samples: Samples
    is_new: np.ndarray  # the rows that are learnt for the first time
    start: Start | None = None
    number: int = 1  # of the phase

    @property
    def arrivals(self) -> np.ndarray:
        """The phase that brought each class."""
        old = self.start.arrivals if self.start else np.arange(0)
        return np.append(old, np.full(len(self.samples.classes) - len(old), self.number))

    def without(self, rows: np.ndarray) -> "Lesson":
        """For a trial that must not learn `rows`, a mask."""
        return Lesson(self.samples.select(~rows), self.is_new[~rows], self.start, self.number)
