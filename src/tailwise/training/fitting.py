"""Step 5: training a whole network on pixels, or fitting a head to embeddings."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tailwise.augment.curriculum import Curriculum
from tailwise.common import ranks
from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.data.catalogue import Catalogue
from tailwise.data.examples import Embeddings, Examples
from tailwise.data.originals import Originals
from tailwise.engine import inference
from tailwise.engine.checkpoint import Checkpoint
from tailwise.engine.feed import Feed
from tailwise.engine.loop import Loop
from tailwise.engine.stage import Stages
from tailwise.evaluation.answers import Scored
from tailwise.methods.base import Phase
from tailwise.methods.rebalance import rebalanced
from tailwise.metrics.scores import score
from tailwise.networks.classifier import Classifier
from tailwise.settings import Architecture, Levelling
from tailwise.training import tensorboard
from tailwise.training.lesson import Lesson, Start
from tailwise.training.plan import Plan


@dataclass(frozen=True)
class Fit:
    network: Classifier
    remembered: np.ndarray  # the slots that the memory keeps
    levels: np.ndarray
    learnt_counts: tuple[int, ...]  # how common the logits take each class to be, if not equally


def relearns(plan: Plan, lesson: Lesson) -> bool:
    """Whether the head is fitted anew to the whole catalogue, so that it does not matter how the images came."""
    is_anew = lesson.start is None or plan.method.relearns_head()
    return is_anew and has_every_class(lesson.catalogue)


def has_every_class(catalogue: Catalogue) -> bool:
    """In embeddings."""
    return isinstance(catalogue.store, Embeddings) and bool(catalogue.memory.counts.all())


def own_order(catalogue: Catalogue) -> np.ndarray:
    """The learnt and stored rows, in an order that depends only on what the images are."""
    rows = np.flatnonzero(catalogue.is_learnt & catalogue.is_stored)
    return rows[np.argsort(catalogue.entries["pixels"][rows], kind="stable")]


def in_own_order(catalogue: Catalogue) -> Catalogue:
    """The rows of `own_order`, and their classes as they come in it."""
    ordered = catalogue.select(own_order(catalogue))
    return replace(ordered, classes=tuple(dict.fromkeys(ordered.entries["label"])))


def fit(plan: Plan, lesson: Lesson, checkpoint: Checkpoint | None = None) -> Fit:
    if relearns(plan, lesson):
        return fit_head(plan, lesson.catalogue, lesson.scored, checkpoint)
    return _train(plan, phase_of(plan, lesson), lesson, checkpoint)


def fit_head(
    plan: Plan, catalogue: Catalogue, scored: Mapping[str, Scored] | None = None, checkpoint: Checkpoint | None = None
) -> Fit:
    """A fresh head on the catalogue's embeddings, by any single-head method."""
    ordered = in_own_order(catalogue)
    whole = replace(catalogue, classes=ordered.classes)
    once = Lesson(whole, whole.is_learnt, scored=scored or {})
    result = _train(plan, Phase.first(plan.settings, ordered.examples()), once, checkpoint)
    position = {name: label for label, name in enumerate(ordered.classes)}
    back = [position[name] for name in catalogue.classes]
    places = torch.tensor([range(len(back)), back])
    network = result.network.regrouped(torch.sparse_coo_tensor(places, torch.ones(len(back)), check_invariants=True))
    counts = result.learnt_counts and tuple(result.learnt_counts[label] for label in back)
    return Fit(network, result.remembered, result.levels[back], counts)


def phase_of(plan: Plan, lesson: Lesson) -> Phase:
    catalogue, start = lesson.catalogue, lesson.start
    new = catalogue.examples(lesson.is_new)
    new = new.select(np.argsort(new.labels, kind="stable"))  # so that the order of files or tasks cannot matter
    if start is None:
        return Phase.first(plan.settings, new, plan.backbone)
    is_old = catalogue.is_learnt & ~lesson.is_new
    memory = catalogue.examples(is_old)
    if plan.method.keeps_everything and len(memory) < is_old.sum():
        raise TailwiseError(
            f"The method {plan.method.name} needs all earlier images, and this model kept only "
            f"{len(memory):,} of {is_old.sum():,}. Use replay, or train with {plan.method.name}."
        )
    previous = copy.deepcopy(start.network)
    previous.architecture = plan.settings.part(Architecture)  # which has a range now, if the first deep images came
    counts = np.bincount(catalogue.labels[is_old], minlength=len(start.classes)).clip(1)
    return Phase(
        plan.settings, new, memory.select(memory.rows.argsort()), counts, start.arrivals, previous, start.method
    )


def _train(plan: Plan, phase: Phase, lesson: Lesson, checkpoint: Checkpoint | None) -> Fit:
    settings, method, hardware = plan.settings, plan.method, plan.hardware
    classes, seed, start = phase.new.classes, (settings.seed, lesson.number - 1), lesson.start
    if start is not None and not len(phase.memory) and method.uses_memory:
        log.warning("This model kept no exemplars (memory=0), so it will forget much of what it knows.")
    exemplars = f" and {len(phase.memory):,} exemplars" if len(phase.memory) and method.uses_memory else ""
    log.info(
        f"Training {method.name} on {len(phase.new):,} images{exemplars} of {len(classes):,} classes ({hardware})."
    )
    network, levels = run(plan, rebalanced(method, phase), lesson, checkpoint)

    def embed(examples: Examples) -> Tensor:
        return ranks.agreed(inference.features(network, Feed(examples, hardware.device), hardware))

    hardware.place(network)
    remembered = method.remember(phase, embed, np.random.default_rng(seed))
    method.fit_rule(network, phase, remembered, embed)
    is_balanced = settings.rebalance != "none" or method.is_balanced(later=start is not None)
    learnt = phase.data if method.uses_memory else phase.new
    return Fit(network, remembered.rows, levels, () if is_balanced else tuple(learnt.counts.tolist()))


def run(plan: Plan, stages: Stages, lesson: Lesson, checkpoint: Checkpoint | None) -> tuple[Classifier, np.ndarray]:
    """The network that the stages end with, and the curriculum's levels."""
    settings, checkpoint = plan.settings, checkpoint or Checkpoint(None, {})
    levels = _starting_levels(settings, lesson.catalogue.classes, lesson.start)
    curriculum = _curriculum(settings, levels) if settings.augment == "curriculum" else None
    board = checkpoint.path.parent if checkpoint.path and settings.tensorboard and ranks.writes() else None
    with tensorboard.logger(board, len(checkpoint.history)) as record:
        scorer, seed = _scorer(plan, lesson.scored, lesson.catalogue), (settings.seed, lesson.number - 1)
        originals = Originals(lesson.catalogue, lesson.originals, settings) if settings.crop == "original" else None
        loop = Loop(plan.hardware, seed, checkpoint, curriculum, scorer, record, originals)
        return loop.run(stages), levels


def _scorer(plan: Plan, scored: Mapping[str, Scored], catalogue: Catalogue) -> Callable[[Classifier], dict[str, Any]]:
    """For the learning curves. It holds the images on the device between epochs."""
    classes, hardware = catalogue.classes, plan.hardware
    splits = scored.items() if plan.settings.evaluate_every else ()
    feeds = {split: Feed(part.images.with_classes(classes).examples(), hardware.device) for split, part in splits}

    def scores(network: Classifier) -> dict[str, Any]:
        result = {}
        for split, feed in feeds.items():
            predicted = torch.cat([logits.argmax(1) for logits in inference.scores(network, feed, hardware)])
            result[split] = score(feed.data.labels, predicted.cpu().numpy(), classes, catalogue.counts.tolist())
        return result

    return scores


def _starting_levels(settings: Levelling, classes: tuple[str, ...], start: Start | None) -> np.ndarray:
    """Old classes go on from their level and new ones start from `levels`. Fixed levels apply to all."""
    given = settings.levels if isinstance(settings.levels, dict) else dict.fromkeys(classes, settings.levels or 0)
    levels = np.array([given.get(name, 0) for name in classes])
    if start is not None and (settings.curriculum != "fixed" or settings.levels is None):
        levels[: len(start.levels)] = start.levels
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
