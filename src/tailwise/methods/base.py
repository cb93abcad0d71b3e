"""What a method is: given a phase, it yields stages for the loop to train."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from torch import Tensor

from tailwise import memory
from tailwise.common.errors import TailwiseError
from tailwise.data.examples import Examples
from tailwise.engine.stage import Objective, Stage, Stages
from tailwise.methods.objectives import Supervised
from tailwise.networks.classifier import Classifier
from tailwise.settings import OWN_BACKBONES, Architecture, Options, Settings

Embed = Callable[[Examples], Tensor]  # the finished network's features, on its device
Fresh = Callable[[Architecture, Examples], Classifier]
_FINISHING = {"warmup_epochs": 0, "schedule": "steps", "milestones": (), "mix": "none", "curriculum": "fixed"}


@dataclass(frozen=True)
class Phase:
    """One arrival of data. `new` and `memory` share one list of classes, in which the old ones come first."""

    settings: Settings
    new: Examples
    memory: Examples
    old_counts: np.ndarray  # how many images each old class has had
    arrivals: np.ndarray  # the phase, counted from 1, that brought each old class
    previous: Classifier | None  # None in the first phase
    previous_method: str | None = None
    # The first phase's network, if not a ResNet-32 with fresh weights. It is made once the loop has seeded itself.
    fresh: Fresh | None = None

    @classmethod
    def first(cls, settings: Settings, data: Examples, fresh: Fresh | None = None) -> Self:
        none = np.arange(0)
        return cls(settings, data, data.select(none), none, none, None, fresh=fresh)

    @property
    def known(self) -> int:
        """The number of old classes."""
        return len(self.old_counts)

    @property
    def added(self) -> int:
        """The number of new classes, which is 0 if only more images of old ones arrive."""
        return len(self.new.classes) - self.known

    @property
    def old_share(self) -> float:
        """Of all the classes; a half if none is new, so that the new images still count."""
        return self.known / (self.known + self.added) if self.added else 0.5

    @property
    def first_own_logit(self) -> int:
        """Where a softmax for the new images alone starts: at the new classes, if they are two or more and all."""
        return self.known if self.added > 1 and not self.new.counts[: self.known].any() else 0

    @property
    def tasks(self) -> list[slice]:
        """The old classes, by the phase that brought them."""
        edges = [*np.unique(self.arrivals, return_index=True)[1].tolist(), self.known]
        return [slice(*ends) for ends in pairwise(edges)]

    @property
    def data(self) -> Examples:
        return self.new.joined(self.memory)

    def need_every_class(self, who: str) -> None:
        if not self.data.counts.all():
            raise TailwiseError(f"{who} needs exemplars of every class, and this model kept none of some.")

    def lasting(self, share: float, **changes: Any) -> Settings:
        """The settings of a stage that takes `share` of the main stage's epochs."""
        return self.settings.model_copy(update={"epochs": max(1, round(share * self.settings.epochs))} | changes)

    def finishing(self, share: float, **changes: Any) -> Settings:
        """The same for a short last stage: at a constant rate, without mixing, and at the levels reached."""
        return self.lasting(share, **_FINISHING | changes)

    def network(self) -> Classifier:
        """A copy of the previous network with a row for each new class, or a fresh one."""
        if self.previous is not None:
            return self.previous.grown(len(self.new.classes))
        architecture = self.settings.part(Architecture)
        return self.fresh(architecture, self.new) if self.fresh else Classifier(architecture, len(self.new.classes))

    def network_for_sigmoids(self) -> Classifier:
        """The same, with each new class's sigmoid starting at one in the number of classes."""
        network = self.network()
        network.head.bias.data[self.known :] = -math.log(len(self.new.classes) - 1)
        return network


class Softmax(NamedTuple):
    """A first phase that is cross-entropy on a linear head, and so can be fitted on arrays, without the loop."""

    adds_prior: bool  # whether the log of each class's share is added to its logit
    reweights: bool = False  # whether each class's gradient is scaled by its accumulated norm


class Method(Options):
    """A subclass's fields are its own settings. Most define `objective`; the rest `stage` or `stages`."""

    name: ClassVar[str]
    defaults: ClassVar[Mapping[str, Any]] = {}  # for general settings; a recipe or a flag beats them
    heads: ClassVar[tuple[str, ...]] = ("linear", "cosine")
    other_variants: ClassVar[tuple[str, ...]] = ()  # than its default
    needs: ClassVar[Literal["features", "embeddings", "pixels", "resnet", "resnet32"]] = "features"  # which is either
    mixes: ClassVar[bool] = True  # whether it can learn from mixed images
    has_own_rule: ClassVar[bool] = False  # whether it fits its own predictions, which then cannot be rebalanced
    balances: ClassVar[bool] = True  # whether it corrects for the sizes of the classes
    incremental: ClassVar[bool] = False  # whether `extend` goes on with this method unless told otherwise
    takes_steps: ClassVar[bool] = True  # whether it has a schedule
    always_drops_rate: ClassVar[bool] = False  # at the milestones, whatever the schedule
    uses_memory: ClassVar[bool] = True
    keeps_everything: ClassVar[bool] = False  # whether the memory holds all images, whatever the quota
    revision: ClassVar[int] = 0  # raise it when its results change, so that a study reuses no older run
    reproduced: ClassVar[bool] = False  # whether a run at full length has matched a published figure

    @classmethod
    def variants(cls) -> tuple[str, ...]:
        return cls.defaults.get("variant", "plain"), *cls.other_variants

    @classmethod
    def suits(cls, head: str, variant: str) -> bool:
        return head in cls.heads and variant in cls.variants()

    def is_balanced(self, later: bool) -> bool:
        """Whether the logits take all classes to be equally common, in a first or a `later` phase."""
        return self.balances

    def relearns_head(self) -> bool:
        """Whether a head on embeddings is learnt anew from the whole catalogue, rather than carried on."""
        return not self.incremental

    def as_softmax(self) -> Softmax | None:
        return None

    def check(self, settings: Settings) -> None:
        """Refuse settings that this method cannot work with."""
        if settings.head not in self.heads:
            raise TailwiseError(f"The method {self.name} needs the head {self.heads[0]!r}, not {settings.head!r}.")
        if settings.variant not in (variants := self.variants()):
            raise TailwiseError(f"The method {self.name} needs the variant {variants[0]!r}, not {settings.variant!r}.")
        if self.needs == "resnet32" and settings.backbone not in OWN_BACKBONES:
            raise TailwiseError(f"The method {self.name} is built on resnet32, not on {settings.backbone}.")
        if not self.mixes and settings.mix != "none":
            raise TailwiseError(f"The method {self.name} needs one label for each image, so it cannot be mixed.")

    def objective(self, phase: Phase) -> Objective:
        raise NotImplementedError

    def stage(self, phase: Phase) -> Stage:
        return Stage(phase.network(), phase.data, self.objective(phase), phase.settings)

    def stages(self, phase: Phase) -> Stages:
        yield (stage := self.stage(phase))
        return stage.network

    def remember(self, phase: Phase, embed: Embed, rng: np.random.Generator) -> Examples:
        """The memory for the next phase."""
        if self.keeps_everything:
            return phase.data
        herding, quota = phase.settings.exemplars == "herding", memory.quota(phase.settings, len(phase.new.classes))
        return memory.select(phase.data, quota, embed if herding else None, rng)

    def fit_rule(self, network: Classifier, phase: Phase, remembered: Examples, embed: Embed) -> None:
        """Set `network.rule`, if it depends on the finished network or on the memory."""


class Incremental(Method):
    """A method whose first phase is plain cross-entropy, and whose `objective` in later ones has a teacher."""

    incremental = True
    balances = False

    def stage(self, phase: Phase) -> Stage:
        if phase.previous is None:
            return Stage(phase.network(), phase.data, Supervised(), phase.settings)
        return Stage(phase.network(), phase.data, self.objective(phase), phase.settings, phase.previous)
