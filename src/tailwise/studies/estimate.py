"""How long runs will take, roughly: their work in plain training steps, times the time of such a step here."""

from collections.abc import Sequence

import numpy as np

from tailwise.common import progress
from tailwise.data import cuts
from tailwise.encoders import adapting
from tailwise.memory import quota
from tailwise.settings import Architecture, Runtime
from tailwise.store.destination import Destination
from tailwise.studies.runs import Run, resolved_leniently
from tailwise.workflows.steps import encoding
from tailwise.workflows.steps.learning import learn

# Counted in forward and backward passes, with a forward pass as a third of a step.
_FORWARD = 1 / 3
_FIRST_PHASE = {"bcl": 3, "proco": 3, "balpoe": 2.3, "ride": 1.5, "m2m": 4.7}
_LATER_PHASE = {"naive": 1, "replay": 1, "joint": 1, "il2m": 1, "foster": 2.2, "mafdrc": 1.4}


def work(run: Run) -> float:
    """In images that go once through a plain training step."""
    settings, method, listings = run.plan.main.settings, run.plan.main.method, run.listings()
    training = listings.pop("train")
    sizes = dict(zip(training.classes, training.counts * (1 - settings.validation), strict=True))
    scored = sum(map(len, listings.values())) + len(training) * settings.validation
    if run.plan.adapters:  # counted in forward passes. The encoder goes over the training images before and after
        return settings.epochs * adapting.passes_per_epoch(settings, len(training), 0) + 2 * len(training) + scored
    scorings = 1 + (settings.epochs // settings.evaluate_every if settings.evaluate_every else 0)
    tasks = cuts.split_into_tasks(training, **run.protocol.model_dump()) if run.protocol else [list(sizes)]
    total, known = 0.0, np.zeros(0)
    for task in tasks:
        new, effort = np.array([sizes[name] for name in task]), _FIRST_PHASE.get(method.name, 1)
        kept = known if method.keeps_everything else np.minimum(known, quota(settings, max(1, len(known))))
        if len(known):
            effort *= _LATER_PHASE.get(method.name, 1 + _FORWARD * method.incremental)
        known = np.concatenate([known, new])
        probed = settings.probe_size * len(known) * (settings.augment == "curriculum")
        total += settings.epochs * ((new.sum() + kept.sum() * method.uses_memory) * effort + probed * _FORWARD)
        total += scorings * scored * len(known) / len(sizes) * _FORWARD
    return total


def seconds(runs: Sequence[Run]) -> list[float]:
    timed: dict[tuple[Architecture, Runtime], float] = {}
    estimates = []
    for run in runs:
        kind = (
            run.plan.settings.part(Architecture).model_copy(update={"head": "linear"}),
            run.plan.settings.part(Runtime),
        )
        if kind not in timed:
            timed[kind] = _seconds_per_image(run)
        estimates.append(work(run) * timed[kind])
    return estimates


def _seconds_per_image(run: Run) -> float:
    """From a few epochs of cross-entropy on a sample. The first epoch only warms up."""
    ready = run.plan.with_backbone()
    if ready.adapters and ready.fixed:
        return ready.fixed.seconds_per_image(ready.exact)
    settings = ready.settings
    batch, steps = settings.batch_size, 16
    if run.plan.machine.device.type == "cpu":
        batch, steps = max(2, min(batch, 2**18 // settings.image_size**2)), 2
    same = {name: run.given[name] for name in run.given.keys() & {*Architecture.model_fields, *Runtime.model_fields}}
    brief = {
        "method": "ce",
        "head": "linear",
        "variant": "plain",
        "rebalance": "none",
        "epochs": 3,
        "batch_size": batch,
        "memory": 0,
    }
    plain = resolved_leniently(
        run.recipe, same | brief | {"validation": 0, "keep_copies": True, "solver": "steps", "tensorboard": False}
    ).with_backbone()
    listing = run.listings()["train"]
    rows = np.unique(np.linspace(0, len(listing) - 1, batch * steps, dtype=int))
    with progress.hushed():
        listing = listing.select(rows).without_empty_classes()
        plain = plain.with_range(listing)
        plain, sample = encoding.encode({"train": listing}, plain)
        history = learn(plain, sample, None, Destination(None)).records.history
    quickest = min(sum(record["seconds"].values()) for record in history[1:])
    return float(max(quickest, 0.001) / len(sample["train"]))
