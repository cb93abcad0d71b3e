"""A method with its settings and its hardware, ready to take a phase through the loop."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tailwise.augment.curriculum import Curriculum
from tailwise.catalogue.originals import Originals
from tailwise.common import ranks
from tailwise.common.progress import log
from tailwise.data.examples import Examples
from tailwise.engine import inference, tensorboard
from tailwise.engine.checkpoint import Checkpoint
from tailwise.engine.feed import Feed
from tailwise.engine.hardware import Hardware
from tailwise.engine.loop import Loop
from tailwise.engine.stage import Stages
from tailwise.methods.base import Method, Phase
from tailwise.methods.rebalance import rebalanced
from tailwise.metrics.scores import score
from tailwise.networks.classifier import Classifier
from tailwise.settings import Levelling, Settings


@dataclass(frozen=True)
class Fit:
    network: Classifier
    remembered: np.ndarray  # the slots that the memory keeps
    levels: np.ndarray
    learnt_counts: tuple[int, ...]  # how common the logits take each class to be, if not equally


@dataclass(frozen=True)
class Watch:
    """Who hears of each epoch. It changes no weight."""

    checkpoint: Checkpoint = field(default_factory=lambda: Checkpoint(None, {}))
    scored: Mapping[str, Examples] = field(default_factory=dict)  # for the learning curves, by their split
    counts: Mapping[str, int] = field(default_factory=dict)  # of each class's training images, to group those scores

    def scorer(self, classes: Sequence[str], hardware: Hardware) -> Callable[[Classifier], dict[str, Any]]:
        """It holds the images on the device between epochs."""
        feeds = {split: Feed(part.with_classes(classes), hardware.device) for split, part in self.scored.items()}

        def scores(network: Classifier) -> dict[str, Any]:
            result, counts = {}, [self.counts.get(name) for name in classes]
            for split, feed in feeds.items():
                predicted = torch.cat([logits.argmax(1) for logits in inference.scores(network, feed, hardware)])
                about: Mapping[str, Any] = score(feed.data.labels, predicted.cpu().numpy(), classes, counts)
                result[split] = {key: about[key] for key in ("accuracy", "balanced_accuracy", "groups")}
            return result

        return scores

    @contextmanager
    def board(self, settings: Settings) -> Iterator[Callable[[dict[str, Any]], None]]:
        """Yield the function that logs an epoch to TensorBoard, if that is wanted."""
        path = self.checkpoint.path
        folder = path.parent if path and settings.tensorboard and ranks.writes() else None
        with tensorboard.logger(folder, len(self.checkpoint.history)) as record:
            yield record


@dataclass(frozen=True)
class Learner:
    settings: Settings
    method: Method
    hardware: Hardware

    def learn(
        self,
        phase: Phase,
        watch: Watch,
        number: int = 1,
        reached: Sequence[int] = (),
        originals: Originals | None = None,
    ) -> Fit:
        """The phase of that `number`, counted from 1. `reached` are the old classes' levels."""
        method, classes = self.method, phase.new.classes
        if phase.previous is not None and not len(phase.memory) and method.uses_memory:
            log.warning("This model kept no exemplars (memory=0), so it will forget much of what it knows.")
        exemplars = f" and {len(phase.memory):,} exemplars" if len(phase.memory) and method.uses_memory else ""
        log.info(
            f"Training {method.name} on {len(phase.new):,} images{exemplars} of {len(classes):,} classes "
            f"({self.hardware})."
        )
        network, levels = self.run(rebalanced(method, phase), classes, watch, number, reached, originals)
        return self.finished(network, levels, phase, number)

    def run(
        self,
        stages: Stages,
        classes: Sequence[str],
        watch: Watch,
        number: int = 1,
        reached: Sequence[int] = (),
        originals: Originals | None = None,
    ) -> tuple[Classifier, np.ndarray]:
        """The network that the stages end with, and the curriculum's levels."""
        settings, levels = self.settings, _starting_levels(self.settings, classes, reached)
        curriculum = _curriculum(settings, levels) if settings.augment == "curriculum" else None
        with watch.board(settings) as record:
            scorer, seed = watch.scorer(classes, self.hardware), (settings.seed, number - 1)
            loop = Loop(self.hardware, seed, watch.checkpoint, curriculum, scorer, record, originals)
            return loop.run(stages), levels

    def finished(self, network: Classifier, levels: np.ndarray, phase: Phase, number: int = 1) -> Fit:
        """With the method's memory and its rule."""
        method, hardware = self.method, self.hardware

        def embed(examples: Examples) -> Tensor:
            return ranks.agreed(inference.features(network, Feed(examples, hardware.device), hardware))

        hardware.place(network)
        remembered = method.remember(phase, embed, np.random.default_rng((self.settings.seed, number - 1)))
        method.fit_rule(network, phase, remembered, embed)
        is_balanced = self.settings.rebalance != "none" or method.is_balanced(later=phase.previous is not None)
        learnt = phase.data if method.uses_memory else phase.new
        return Fit(network, remembered.rows, levels, () if is_balanced else tuple(learnt.counts.tolist()))


def _starting_levels(settings: Levelling, classes: Sequence[str], reached: Sequence[int]) -> np.ndarray:
    """Old classes go on from their level and new ones start from `levels`. Fixed levels apply to all."""
    given = settings.levels if isinstance(settings.levels, dict) else dict.fromkeys(classes, settings.levels or 0)
    levels = np.array([given.get(name, 0) for name in classes])
    if settings.curriculum != "fixed" or settings.levels is None:
        levels[: len(reached)] = reached
    return levels


def _curriculum(settings: Levelling, levels: np.ndarray) -> Curriculum:
    """A curriculum that moves `levels` in place."""
    curriculum = Curriculum(
        len(levels),
        probability=settings.augment_probability,
        threshold=settings.probe_threshold,
        probe_size=settings.probe_size,
        max_level=settings.max_level,
        shared=settings.curriculum == "shared",
    )
    curriculum.levels = levels
    return curriculum
