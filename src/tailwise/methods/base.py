"""What a method is: given a phase, it yields stages for the loop to train."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch

from tailwise.data.imageset import ImageSet
from tailwise.engine.stage import Objective, Stage, Stages
from tailwise.errors import TailwiseError
from tailwise.networks.classifier import Classifier
from tailwise.networks.encoders import Encoder, Standardiser
from tailwise.networks.predictor import Prior
from tailwise.networks.pretrained import Pretrained
from tailwise.settings import Architecture, Options, Settings


@dataclass(frozen=True)
class Phase:
    """One arrival of data. `new` and `memory` share one list of classes, in which the old ones come first."""

    settings: Settings
    new: ImageSet
    memory: ImageSet
    old_counts: np.ndarray  # how many images each old class has had
    previous: Classifier | None  # None in the first phase
    previous_method: str | None = None
    backbone: Pretrained | None = None  # to start the first phase from

    @classmethod
    def first(cls, settings: Settings, data: ImageSet, backbone: Pretrained | None = None) -> Self:
        return cls(settings, data, data.select(np.arange(0)), np.zeros(0, dtype=np.int64), None, backbone=backbone)

    @property
    def data(self) -> ImageSet:
        return self.new.joined(self.memory)

    def network(self) -> Classifier:
        """A copy of the previous network with a row for each new class, or a fresh one."""
        if self.previous is not None:
            return self.previous.grown(len(self.new.classes))
        architecture = self.settings.part(Architecture)
        if architecture.frozen:
            return Classifier(
                architecture, len(self.new.classes), Standardiser.fitted(torch.from_numpy(self.new.pixels()))
            )
        return Classifier(architecture, len(self.new.classes), Encoder(architecture, copy.deepcopy(self.backbone)))


class Method(Options):
    """A subclass's fields are its own settings. Most define `objective`; the rest define `stages`."""

    name: ClassVar[str]
    defaults: ClassVar[Mapping[str, Any]] = {}  # for general settings; a recipe or a flag beats them
    heads: ClassVar[tuple[str, ...]] = ("linear", "cosine")
    balances: ClassVar[bool] = True  # whether it corrects for the sizes of the classes
    incremental: ClassVar[bool] = False  # whether `extend` goes on with this method unless told otherwise
    uses_memory: ClassVar[bool] = True
    keeps_everything: ClassVar[bool] = False  # whether the memory holds all images, whatever the quota

    def prior(self) -> Prior:
        """How common the logits take each class to be."""
        return "uniform" if self.balances else "training"

    def check(self, settings: Settings) -> None:
        """Refuse settings that this method cannot work with."""
        if settings.head not in self.heads:
            raise TailwiseError(f"The method {self.name} needs a {self.heads[0]} head, not a {settings.head} one.")

    def objective(self, phase: Phase) -> Objective:
        raise NotImplementedError

    def stages(self, phase: Phase) -> Stages:
        yield Stage(phase.network(), phase.data, self.objective(phase), phase.settings)
