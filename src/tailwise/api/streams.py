"""A class-incremental protocol: the classes arrive task by task, and the model is scored after each."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tailwise import files, ranks, report
from tailwise.api import inputs, plan
from tailwise.api.model import Folder
from tailwise.api.phase import run_phase
from tailwise.data import cuts
from tailwise.errors import TailwiseError, choose
from tailwise.metrics.scores import main_split
from tailwise.metrics.streams import summarise
from tailwise.progress import log
from tailwise.store import folder
from tailwise.store.destination import PHASES, Destination, claim
from tailwise.store.records import METRICS, as_json


def stream(
    data: Any,
    out: Folder | None = None,
    *,
    tasks: int,
    base: int = 0,
    order: str = "shuffled",
    test: Any = None,
    recipe: plan.Recipe = "frozen",
    resume: bool = False,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Learn `base` classes, then the rest in `tasks` equal tasks, and return the stream's scores.

    `order` is "ordered" (largest classes first) or "shuffled". With `out`, the scores are saved there as
    metrics.json, and each phase's model in a folder of its own.
    """
    order = choose("order", order, ["ordered", "shuffled"])
    ranks.join()
    resolved = plan.for_training(recipe, settings)
    with claim(out, resume=resume, overwrite=overwrite, stream=True) as destination:
        return _stream(resolved, data, test, destination, {"tasks": tasks, "base": base, "order": order})


def _stream(resolved: plan.Plan, data: Any, test: Any, whole: Destination, protocol: dict[str, Any]) -> dict[str, Any]:
    root = whole.path

    def destination(number: int) -> Destination:
        return replace(whole, path=root and root / f"phase-{number:02}")

    if root is not None and (root / folder.MANIFEST).exists():
        raise TailwiseError(f"{root} holds a model. A stream needs a folder of its own.")
    with ranks.in_turn():
        listings = inputs.read(data, test, resolved.settings)
        cuts.task_sizes(len(listings["train"].classes), protocol["tasks"], protocol["base"])
        resolved = resolved.with_backbone(destination(1).begun()).with_range(listings["train"])
        prepared = inputs.load(listings, resolved)
    split = main_split(prepared.scored)
    if split is None:
        raise TailwiseError("A stream needs images to score: a test split, --test or --validation.")
    arrivals = cuts.split_into_tasks(prepared.training, **protocol)
    if not len(prepared.scored[split].images.with_classes(arrivals[0])):
        raise TailwiseError(f"The {split} split has no image of the first task's classes.")
    if root is not None and whole.overwrite and not whole.resume:
        ranks.once(_clear, root)

    trained, records = None, []
    for number, classes in enumerate(arrivals, 1):
        log.info(f"Phase {number} of {len(arrivals)}")
        arrived = prepared.task(classes, refit=resolved.settings.refit and split == "test")
        trained = run_phase(resolved, arrived, trained, destination(number))
        records.append(trained.records.metrics)
        log.info(f"Accuracy on all {len(trained.classes)} classes so far: {records[-1][split]['accuracy']:.1%}")

    metrics = summarise(arrivals, [record[split] for record in records])
    for phase, record in zip(metrics["phases"], records, strict=True):
        phase |= {key: record[key] for key in ("training_images", "epoch_seconds")}
    metrics |= {"scored_on": split, "protocol": protocol}
    metrics |= {key: records[-1][key] for key in ("class_counts", "stored_bytes", "hardware", "versions", "settings")}
    if root is not None:
        ranks.once(files.write, root / METRICS, as_json(metrics))
        ranks.once(report.write, root)
    return metrics


def _clear(root: Path) -> None:
    """Remove an earlier stream, so that none of its phases can pass for one of this stream's."""
    folder.remove(root)
    for phase in root.glob(f"{PHASES}/"):
        folder.remove(phase)
        files.sweep(phase)
        if not any(phase.iterdir()):
            phase.rmdir()
