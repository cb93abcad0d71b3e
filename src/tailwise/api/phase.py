"""One phase of training. `train` is a first phase, `extend` a later one, and `stream` a series."""

import copy

import numpy as np
from torch import Tensor

from tailwise import memory
from tailwise.api import scoring
from tailwise.api.inputs import Inputs
from tailwise.api.plan import Plan
from tailwise.augment.curriculum import Curriculum
from tailwise.data.imageset import ImageSet
from tailwise.engine.feed import Feed
from tailwise.engine.inference import features
from tailwise.engine.loop import Loop
from tailwise.errors import TailwiseError
from tailwise.methods.base import Phase
from tailwise.networks.classifier import Classifier
from tailwise.progress import log
from tailwise.settings import Settings
from tailwise.store import folder
from tailwise.store.destination import Destination
from tailwise.store.trained import Trained


def run_phase(plan: Plan, inputs: Inputs, parent: Trained | None, destination: Destination) -> Trained:
    """Learn `inputs` on top of `parent`, which stays as it is, and write the result to `destination`."""
    phase = _phase(plan, inputs.training, parent)
    run = {
        "settings": plan.as_dict(),
        "data": phase.data.fingerprint(),
        "parent": parent and folder.digest(folder.weights_of(parent)),
    }
    if finished := destination.finished(run):
        log.info(f"The run in {destination.path} is finished already.")
        return finished
    checkpoint = destination.checkpoint(run)

    classes, known, number = phase.new.classes, len(phase.old_counts), parent.phases if parent else 0
    counts = phase.new.counts + _padded(phase.old_counts, len(classes))
    levels = _starting_levels(plan.settings, classes, parent)
    scorer = scoring.Scorer(inputs.scored, classes, counts, plan.hardware)
    exemplars = f" and {len(phase.memory):,} exemplars" if len(phase.memory) else ""
    log.info(
        f"Training {plan.method.name} on {len(phase.new):,} images{exemplars} of {len(classes):,} classes "
        f"({plan.hardware.device}, {plan.hardware.precision})."
    )
    seed = (plan.settings.seed, number)
    loop = Loop(plan.hardware, seed, checkpoint, _curriculum(plan.settings, levels), scorer)
    network = loop.run(plan.method.stages(phase))

    metrics = scorer(network)
    extras = {
        "best_test_epoch": scoring.best_test_epoch(checkpoint.history),
        "extension": phase.previous
        and scoring.extension(scorer(phase.previous), metrics, classes[:known], classes[known:]),
    }
    metrics |= {name: record for name, record in extras.items() if record}
    about = {
        "training_images": len(phase.new),
        "epoch_seconds": round(sum(sum(record["seconds"].values()) for record in checkpoint.history), 1),
        "hardware": plan.hardware.describe(),
        "versions": folder.versions(),
        "settings": run["settings"],
    }
    kept = _exemplars(plan, phase.data, network, np.random.default_rng(seed))
    trained = Trained(network, classes, counts, levels, kept, number + 1, run, metrics | about, checkpoint.history)
    if destination.path is not None:
        folder.write(trained, destination.path)
    return trained


def _phase(plan: Plan, new: ImageSet, parent: Trained | None) -> Phase:
    new = new.with_classes(list(dict.fromkeys((parent.classes if parent else ()) + new.classes)))
    new = new.select(np.argsort(new.labels, kind="stable"))  # so that the order of files or tasks cannot matter
    if parent is None:
        return Phase(plan.settings, new, new.select(np.arange(0)), np.zeros(0, dtype=np.int64), None)
    if plan.method.keeps_everything and len(parent.memory) < parent.counts.sum():
        raise TailwiseError(
            f"The method {plan.method.name} needs all earlier images, and this model kept only "
            f"{len(parent.memory):,} of {parent.counts.sum():,}. Use replay, or train with {plan.method.name}."
        )
    if not len(parent.memory):
        log.warning("This model kept no exemplars (memory=0), so it will forget much of what it knows.")
    remembered = parent.memory.with_classes(new.classes)
    return Phase(plan.settings, new, remembered, parent.counts, copy.deepcopy(parent.network))


def _padded(values: np.ndarray, length: int) -> np.ndarray:
    return np.pad(values, (0, length - len(values)))


def _starting_levels(settings: Settings, classes: tuple[str, ...], parent: Trained | None) -> np.ndarray:
    """Old classes go on from their level and new ones start from `levels`. Fixed levels apply to all."""
    given = settings.levels if isinstance(settings.levels, dict) else dict.fromkeys(classes, settings.levels or 0)
    levels = np.array([given.get(name, 0) for name in classes])
    if parent is not None and (settings.curriculum != "fixed" or settings.levels is None):
        levels[: len(parent.levels)] = parent.levels
    return levels


def _curriculum(settings: Settings, levels: np.ndarray) -> Curriculum | None:
    """A curriculum that moves `levels` in place."""
    if settings.augment != "curriculum":
        return None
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


def _exemplars(plan: Plan, data: ImageSet, network: Classifier, rng: np.random.Generator) -> ImageSet:
    if plan.method.keeps_everything:
        return data.copy()

    def embed(images: ImageSet) -> Tensor:
        return features(network, Feed(images, plan.hardware.device), plan.hardware)

    herding = plan.settings.exemplars == "herding"
    return memory.select(data, memory.quota(plan.settings, len(data.classes)), embed if herding else None, rng)
