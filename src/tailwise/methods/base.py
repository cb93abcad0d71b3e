"""What a method is: given a phase, it yields stages for the loop to train."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tailwise.data.imageset import ImageSet
from tailwise.engine.stage import Objective, Stage
from tailwise.errors import TailwiseError
from tailwise.networks.classifier import Classifier
from tailwise.settings import Architecture, Options, Settings


@dataclass(frozen=True)
class Phase:
    """One arrival of data. `new` and `memory` share one list of classes, in which the old ones come first."""

    settings: Settings
    new: ImageSet
    memory: ImageSet
    old_counts: np.ndarray  # how many images each old class has had
    previous: Classifier | None  # None in the first phase

    @property
    def data(self) -> ImageSet:
        return self.new.joined(self.memory)

    def network(self) -> Classifier:
        """A copy of the previous network with a row for each new class, or a fresh one."""
        if self.previous is None:
            return Classifier(self.settings.part(Architecture), len(self.new.classes))
        return self.previous.grown(len(self.new.classes))


class Method(Options):
    """A subclass's fields are its own settings. Most define `objective`; the rest define `stages`."""

    name: ClassVar[str]
    defaults: ClassVar[Mapping[str, Any]] = {}  # for general settings; a recipe or a flag beats them
    heads: ClassVar[tuple[str, ...]] = ("linear", "cosine")
    incremental: ClassVar[bool] = False  # whether `extend` goes on with this method unless told otherwise
    keeps_everything: ClassVar[bool] = False  # whether the memory holds all images, whatever the quota

    def check(self, settings: Settings) -> None:
        """Refuse settings that this method cannot work with."""
        if settings.head not in self.heads:
            raise TailwiseError(f"The method {self.name} needs a {self.heads[0]} head, not a {settings.head} one.")

    def objective(self, phase: Phase) -> Objective:
        raise NotImplementedError

    def stages(self, phase: Phase) -> Iterator[Stage]:
        yield Stage(phase.network(), phase.data, self.objective(phase), phase.settings)
