"""`tailwise stream`: the classes arrive task by task, and the model is scored after each."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tailwise import report
from tailwise.catalogue import copies
from tailwise.catalogue.samples import Samples
from tailwise.common import files, ranks
from tailwise.common.errors import TailwiseError, choose
from tailwise.common.lazy import ready
from tailwise.common.progress import log
from tailwise.data import cuts
from tailwise.metrics.scores import main_split
from tailwise.metrics.streams import summarise
from tailwise.store import folder
from tailwise.store.destination import PHASES, Destination, claim
from tailwise.store.records import METRICS, as_json
from tailwise.store.trained import Trained
from tailwise.trust import holdout
from tailwise.workflows.steps import adapting, encoding, learning, reading, resolving
from tailwise.workflows.steps.encoding import Arrival
from tailwise.workflows.steps.plan import Plan


def stream(
    data: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    tasks: int,
    base: int = 0,
    order: str = "shuffled",
    test: Any = None,
    recipe: resolving.RecipeName = "frozen",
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
        return run(resolved, data, test, destination, {"tasks": tasks, "base": base, "order": order})


def run(resolved: Plan, data: Any, test: Any, whole: Destination, protocol: dict[str, Any]) -> dict[str, Any]:
    root = whole.path

    def destination(number: int) -> Destination:
        return replace(whole, path=root and root / f"phase-{number:02}")

    if root is not None and (root / folder.MANIFEST).exists():
        raise TailwiseError(f"{root} holds a model. A stream needs a folder of its own.")
    with ranks.in_turn():
        listings = reading.read(data, test, resolved.settings)
        cuts.task_sizes(len(listings["train"].classes), protocol["tasks"], protocol["base"])
    resolved = encoding.ready(resolved, listings, destination(1).begun())
    resolved, prepared = encoding.encode(listings, resolved)
    prepared = _with_hold_out(resolved, prepared)
    is_cross_validated = resolved.fixed and resolved.settings.validation and resolved.settings.refit
    split = main_split(prepared) or ("validation" if is_cross_validated else None)
    if split is None:
        raise TailwiseError("A stream needs images to score: a test split, --test or --validation.")
    arrivals = cuts.split_into_tasks(prepared["train"].memory, **protocol)
    if split in prepared and not len(prepared[split].with_classes(arrivals[0])):
        raise TailwiseError(f"The {split} split has no image of the first task's classes.")
    if split in prepared and not resolved.settings.keep_copies:
        first = prepared[split].with_classes(arrivals[0])
        if copies.are_learnt(first, prepared["train"]).all():
            raise TailwiseError(f"The first task's {split} images are all learnt too. Pass others, or --keep-copies.")
    if root is not None and whole.overwrite and not whole.resume:
        ranks.once(_clear, root)

    adapted = None
    if resolved.adapters:  # they learn from the first task alone
        adapted = adapting.adapt(resolved, _task(prepared, arrivals, 1)["train"], listings["train"], destination(1))
        resolved, prepared = adapted.plan, _with_hold_out(adapted.plan, adapted.encode(listings))

    trained: Trained | None = None
    records = []
    for number in range(1, len(arrivals) + 1):
        log.info(f"Phase {number} of {len(arrivals)}")
        parent = trained and _with_files(trained, prepared["train"])
        trained = learning.learn(resolved, _task(prepared, arrivals, number), parent, destination(number), adapted)
        resolved, adapted = resolved.with_adapters(), None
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


def _task(whole: Arrival, arrivals: Sequence[Sequence[str]], number: int) -> Arrival:
    """The training images of that phase's classes, in label order, and all others but those of classes to come."""
    own, to_come = set(arrivals[number - 1]), tuple(name for task in arrivals[number:] for name in task)
    scored = {split: part.select(replace(part, classes=to_come).labels < 0) for split, part in whole.items()}
    return scored | {"train": whole["train"].with_classes(name for name in whole["train"].classes if name in own)}


def _with_files(trained: Trained, training: Samples) -> Trained:
    """The earlier tasks' files are still at hand, for crops and thumbnails."""
    catalogue = replace(trained.catalogue, samples=trained.catalogue.samples.with_files_of(training))
    return replace(trained, open_catalogue=ready(catalogue))


def _with_hold_out(resolved: Plan, arrival: Arrival) -> Arrival:
    """One validation split for all the phases, unless each can make its own trials."""
    settings, training = resolved.settings, arrival["train"]
    has_trials = settings.refit and (resolved.fixed or "test" in arrival)
    if "validation" in arrival or not settings.validation or has_trials:
        return arrival
    held = holdout.held_out(training, training.is_learnt, settings, by_look=bool(resolved.fixed))
    return arrival | {"train": training.select(~held)} | ({"validation": training.select(held)} if held.any() else {})


def _clear(root: Path) -> None:
    """Remove an earlier stream, so that none of its phases can pass for one of this stream's."""
    folder.remove(root)
    for path in root.glob(f"{PHASES}/"):
        folder.remove(path)
        files.sweep(path)
        if not any(path.iterdir()):
            path.rmdir()
