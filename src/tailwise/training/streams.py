"""A class-incremental protocol: the classes arrive task by task, and the model is scored after each."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from tailwise import report
from tailwise.common import files, ranks
from tailwise.common.errors import TailwiseError, choose
from tailwise.common.progress import log
from tailwise.data import cuts
from tailwise.evaluation.answers import Scored
from tailwise.metrics.scores import main_split
from tailwise.metrics.streams import summarise
from tailwise.store import folder
from tailwise.store.destination import PHASES, Destination, claim
from tailwise.store.records import METRICS, as_json
from tailwise.training import adapting, cataloguing, encoding, lesson, phase, plan, preparing, reading, resolving
from tailwise.training.encoding import Arrival


def stream(
    data: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    tasks: int,
    base: int = 0,
    order: str = "shuffled",
    test: Any = None,
    recipe: resolving.Recipe = "frozen",
    resume: bool = False,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Learn `base` classes, then the rest in `tasks` equal tasks, and return the stream's scores.

    `order` is "ordered" (largest classes first) or "shuffled". With `out`, the scores are saved there as
    metrics.json, and each phase's model in a folder of its own. The other arguments are those of `train`.

    >>> scores = tailwise.stream("photos", tasks=1, base=2, test="test-photos", backbone="my-backbone", epochs=10)
    >>> [len(phase["classes"]) for phase in scores["phases"]]
    [2, 1]
    """
    order = choose("order", order, ["ordered", "shuffled"])
    ranks.join()
    resolved = resolving.for_training(recipe, settings)
    with claim(out, resume=resume, overwrite=overwrite, stream=True) as destination:
        return _stream(resolved, data, test, destination, {"tasks": tasks, "base": base, "order": order})


def _stream(resolved: plan.Plan, data: Any, test: Any, whole: Destination, protocol: dict[str, Any]) -> dict[str, Any]:
    root = whole.path

    def destination(number: int) -> Destination:
        return replace(whole, path=root and root / f"phase-{number:02}")

    if root is not None and (root / folder.MANIFEST).exists():
        raise TailwiseError(f"{root} holds a model. A stream needs a folder of its own.")
    with ranks.in_turn():
        listings = reading.read(data, test, resolved.settings)
        cuts.task_sizes(len(listings["train"].classes), protocol["tasks"], protocol["base"])
    resolved = preparing.ready(resolved, listings, destination(1).begun())
    prepared = _with_hold_out(encoding.encode(listings, resolved), resolved)
    is_cross_validated = resolved.encoder and resolved.settings.validation and resolved.settings.refit
    split = main_split(prepared.scored) or ("validation" if is_cross_validated else None)
    if split is None:
        raise TailwiseError("A stream needs images to score: a test split, --test or --validation.")
    arrivals = cuts.split_into_tasks(prepared.training.memory, **protocol)
    if split in prepared.scored and not len(prepared.scored[split].images.with_classes(arrivals[0])):
        raise TailwiseError(f"The {split} split has no image of the first task's classes.")
    if split in prepared.scored and not resolved.settings.keep_copies:
        first = prepared.scored[split].images.with_classes(arrivals[0])
        if cataloguing.are_learnt(first, prepared.training).all():
            raise TailwiseError(f"The first task's {split} images are all learnt too. Pass others, or --keep-copies.")
    if root is not None and whole.overwrite and not whole.resume:
        ranks.once(_clear, root)

    adapted = None
    if resolved.adapters:  # they learn from the first task alone
        adapted = adapting.adapt(resolved, prepared.of_classes(arrivals[0]), destination(1))
        resolved, prepared = adapted.plan, _with_hold_out(adapted.encode(listings), adapted.plan)

    trained, records = None, []
    for number, classes in enumerate(arrivals, 1):
        log.info(f"Phase {number} of {len(arrivals)}")
        trained = phase.learn(resolved, prepared.of_classes(classes), trained, destination(number), adapted)
        resolved, adapted = replace(resolved, adapters=None), None
        records.append(trained.records.metrics)
        if split not in records[-1]:
            raise TailwiseError("The first task has too few images to score any. Pass --test.")
        log.info(f"Accuracy on all {len(trained.classes)} classes so far: {records[-1][split]['accuracy']:.1%}")

    metrics = summarise(arrivals, [record[split] for record in records])
    for summary, record in zip(metrics["phases"], records, strict=True):
        summary |= {key: record[key] for key in ("training_images", "epoch_seconds")}
    metrics |= {"scored_on": split, "protocol": protocol}
    metrics |= {key: records[-1][key] for key in ("class_counts", "stored_bytes", "hardware", "versions")}
    metrics["settings"] = records[0]["settings"]
    if root is not None:
        ranks.once(files.write, root / METRICS, as_json(metrics))
        ranks.once(report.write, root)
    return metrics


def _with_hold_out(arrival: Arrival, resolved: plan.Plan) -> Arrival:
    """One validation split for all the phases, unless each can make its own trials."""
    settings, training = resolved.settings, arrival.training
    has_trials = settings.refit and (resolved.encoder or "test" in arrival.scored)
    if "validation" in arrival.scored or not settings.validation or has_trials:
        return arrival
    held = lesson.held_out(training, training.is_learnt, resolved)
    validation = {"validation": Scored(training.select(held))} if held.any() else {}
    return replace(arrival, training=training.select(~held), scored={**arrival.scored, **validation})


def _clear(root: Path) -> None:
    """Remove an earlier stream, so that none of its phases can pass for one of this stream's."""
    folder.remove(root)
    for path in root.glob(f"{PHASES}/"):
        folder.remove(path)
        files.sweep(path)
        if not any(path.iterdir()):
            path.rmdir()
