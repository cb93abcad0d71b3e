"""One phase of training. `train` is a first phase, `extend` a later one, and `stream` a series."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from tailwise import ranks
from tailwise.api import scoring, tensorboard
from tailwise.api.inputs import Inputs, Scored
from tailwise.api.plan import Plan
from tailwise.api.scoring import Scorer
from tailwise.augment.curriculum import Curriculum
from tailwise.data.imageset import ImageSet
from tailwise.engine.checkpoint import Checkpoint
from tailwise.engine.feed import Feed
from tailwise.engine.inference import features
from tailwise.engine.loop import Loop
from tailwise.errors import TailwiseError
from tailwise.methods.base import Phase
from tailwise.methods.rebalance import rebalanced
from tailwise.metrics.analyses import weight_norms
from tailwise.networks.classifier import Classifier
from tailwise.networks.predictor import Calibration
from tailwise.progress import log
from tailwise.settings import Architecture, Settings
from tailwise.store import folder
from tailwise.store.destination import Destination
from tailwise.store.records import Records
from tailwise.store.trained import Trained

_REFIT = "The validation scores are those of a trial run. The saved model also learnt from the validation images."


def run_phase(plan: Plan, inputs: Inputs, parent: Trained | None, destination: Destination) -> Trained:
    """Learn `inputs` on top of `parent`, which stays as it is, and write the result to `destination`."""
    refits = plan.settings.refit and inputs.held_out and len(inputs.scored["validation"].images) > 0
    final = inputs.with_hold_out_learnt() if refits else inputs
    phase = _phase(plan, final.training, parent)
    run = {
        "settings": plan.as_dict(),
        "data": phase.data.fingerprint(),
        "parent": parent and folder.fingerprint(parent),
    }
    if finished := destination.finished(run):
        log.info(f"The run in {destination.path} is finished already.")
        return finished
    checkpoint, trial = destination.checkpoint(run), None
    if not len(phase.memory) and parent is not None and plan.method.uses_memory:
        log.warning("This model kept no exemplars (memory=0), so it will forget much of what it knows.")
    if refits:
        held_out = {"validation": inputs.scored["validation"]}
        trial = _learn(plan, _phase(plan, inputs.training, parent), held_out, parent, Checkpoint(None, run))
        log.info("Again, now with the validation images too.")
    trained = _learn(plan, phase, final.scored, parent, checkpoint, trial)
    if destination.path is not None:
        ranks.once(folder.write, trained, destination.path)
    return trained


def _learn(
    plan: Plan,
    phase: Phase,
    scored: Mapping[str, Scored],
    parent: Trained | None,
    checkpoint: Checkpoint,
    trial: Trained | None = None,
) -> Trained:
    """A `trial` run supplies all that needs the validation images, which this run learns."""
    classes, number = phase.new.classes, parent.phases if parent else 0
    counts = phase.new.counts + np.pad(phase.old_counts, (0, len(classes) - phase.known))
    levels = _starting_levels(plan.settings, classes, parent)
    scorer = Scorer(scored, classes, counts, plan.hardware)
    exemplars = f" and {len(phase.memory):,} exemplars" if len(phase.memory) and plan.method.uses_memory else ""
    log.info(
        f"Training {plan.method.name} on {len(phase.new):,} images{exemplars} of {len(classes):,} classes "
        f"({plan.hardware.device}, {plan.hardware.precision}{f', {ranks.count()} ranks' * (ranks.count() > 1)})."
    )
    seed = (plan.settings.seed, number)
    board = checkpoint.path.parent if checkpoint.path and plan.settings.tensorboard and ranks.writes() else None
    with tensorboard.logger(board, len(checkpoint.history)) as record:
        loop = Loop(plan.hardware, seed, checkpoint, _curriculum(plan.settings, levels), scorer, record)
        network = loop.run(rebalanced(plan.method, phase))

    def embed(images: ImageSet) -> Tensor:
        return ranks.agreed(features(network, Feed(images, plan.hardware.device), plan.hardware))

    plan.hardware.place(network)
    remembered = plan.method.remember(phase, embed, np.random.default_rng(seed))
    plan.method.fit_rule(network, phase, remembered, embed)
    is_balanced = plan.settings.rebalance != "none" or plan.method.is_balanced(later=parent is not None)
    learnt = phase.data if plan.method.uses_memory else phase.new
    learnt_counts = () if is_balanced else tuple(learnt.counts.tolist())
    fitted = scorer.temperature(network, Calibration(learnt_counts=learnt_counts))
    earlier = trial or parent
    temperature = fitted or (earlier.calibration.temperature if earlier else 1)
    records = Records(
        _metrics(plan, phase, scorer, network, checkpoint), checkpoint.history, scorer.mistakes(network, temperature)
    )
    records.metrics["class_counts"] = dict(zip(classes, counts.tolist(), strict=True))
    records.metrics["stored_bytes"] = {
        "network": sum(value.nbytes for value in network.state_dict().values()),
        "memory": len(remembered) * remembered.image_bytes,
    }
    return Trained(
        plan.extractor,
        network,
        Calibration(temperature=temperature, learnt_counts=learnt_counts),
        classes,
        counts,
        levels,
        np.pad(phase.arrivals, (0, len(classes) - phase.known), constant_values=number + 1),
        remembered,
        number + 1,
        checkpoint.run,
        _with_trial(records, trial.records) if trial else records,
    )


def _metrics(plan: Plan, phase: Phase, scorer: Scorer, network: Classifier, checkpoint: Checkpoint) -> dict[str, Any]:
    scores, classes, known = scorer(network), phase.new.classes, phase.known
    extras = {
        "best_test_epoch": scoring.best_test_epoch(checkpoint.history),
        "extension": phase.previous
        and scoring.extension(scorer(phase.previous), scores, classes[:known], classes[known:]),
        "weight_norms": dict(zip(classes, weight_norms(network.head.weight), strict=True)),
        "feature_alignment": scorer.alignment(network),
    }
    about = {
        "training_images": len(phase.new),
        "epoch_seconds": round(sum(sum(record["seconds"].values()) for record in checkpoint.history), 1),
        "hardware": plan.hardware.describe(),
        "versions": folder.versions(),
        "settings": plan.as_dict(),
    }
    return scores | {name: record for name, record in extras.items() if record} | about


def _with_trial(records: Records, trial: Records) -> Records:
    """Add the validation scores. Without a test split, all that needs images to score is the trial's."""
    tested = "test" in records.metrics
    taken = trial.metrics.keys() & ({"validation"} if tested else {"validation", "extension", "feature_alignment"})
    metrics = {name: trial.metrics[name] for name in taken}
    history = [earlier | record for record, earlier in zip(records.history, trial.history, strict=True)]
    return Records(
        records.metrics | metrics | {"refit": {"note": _REFIT}}, history, (records if tested else trial).mistakes
    )


def _phase(plan: Plan, new: ImageSet, parent: Trained | None) -> Phase:
    new = new.with_classes(list(dict.fromkeys((parent.classes if parent else ()) + new.classes)))
    new = new.select(np.argsort(new.labels, kind="stable"))  # so that the order of files or tasks cannot matter
    if parent is None:
        return Phase.first(plan.settings, new, plan.backbone)
    if plan.method.keeps_everything and len(parent.memory) < parent.counts.sum():
        raise TailwiseError(
            f"The method {plan.method.name} needs all earlier images, and this model kept only "
            f"{len(parent.memory):,} of {parent.counts.sum():,}. Use replay, or train with {plan.method.name}."
        )
    remembered, method = parent.memory.with_classes(new.classes), parent.run["settings"]["method"]
    previous = copy.deepcopy(parent.network)
    previous.architecture = plan.settings.part(Architecture)  # which has a range now, if the first deep images came
    return Phase(plan.settings, new, remembered, parent.counts, parent.arrivals, previous, method)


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
