"""The commands that train."""

import logging
import tempfile
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import tailwise
from tailwise.cli import tables
from tailwise.cli.options import (
    STUDYING,
    TRAINING,
    Data,
    Describe,
    Descriptions,
    ModelFolder,
    NewClass,
    Out,
    pairs,
    with_flags,
)
from tailwise.common.progress import log
from tailwise.loading import load_model


def demo(
    out: Annotated[Path | None, Option(help="Keep the images and the models in this folder.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier demo in --out.")] = False,
) -> None:
    """Take a tour on handwritten digits, offline. It trains, extends, predicts and reports."""
    from tailwise.cli.tour import tour

    log.info("Training four small models on scikit-learn's digits...")
    log.setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        tables.tour(tour(out or Path(scratch), overwrite=overwrite))
    print(f"Open {out / 'model' / 'report.html'} to see the report." if out else "Pass --out DIR to keep the reports.")


@with_flags(TRAINING)
def train(
    data: Data,
    out: Out,
    describe: Describe = None,
    descriptions: Descriptions = None,
    new_class: NewClass = None,
    **given: Any,
) -> None:
    """Train a classifier and save it."""
    given |= {"describe": pairs(describe), "descriptions": descriptions}
    tables.run(tailwise.train(data, out, new_class=new_class or (), **given).metrics)
    log.info(f"The model is in {out}. Open {out / 'report.html'} to see what it gets wrong.")


@with_flags(TRAINING)
def extend(
    model: ModelFolder,
    out: Out,
    data: Annotated[str | None, Argument(metavar="[DATA]", help="Labelled images as for train, or a review.")] = None,
    describe: Describe = None,
    descriptions: Descriptions = None,
    new_class: NewClass = None,
    relearn: Annotated[bool, Option("--relearn", help="Take DATA as it comes, over what you decided before.")] = False,
    **given: Any,
) -> None:
    """Teach a model new classes, by images or by words; more images; or corrected labels. MODEL is not changed."""
    given |= {"describe": pairs(describe), "descriptions": descriptions}
    loaded = load_model(model, device="cpu")
    tables.run(loaded.extend(data, out, new_class=new_class or (), relearn=relearn, **given).metrics)
    log.info(f"The extended model is in {out}, with its report.html.")


@with_flags(TRAINING)
def stream(
    data: Data,
    out: Out,
    tasks: Annotated[int, Option(help="Equal tasks to split the classes into, the base task not counted.")],
    base: Annotated[int, Option(help="Classes in a first task before those.")] = 0,
    order: Annotated[str, Option(help="shuffled, or ordered (largest classes first).")] = "shuffled",
    **given: Any,
) -> None:
    """Learn the classes task by task, and measure forgetting."""
    tables.stream(tailwise.stream(data, out, tasks=tasks, base=base, order=order, **given))
    log.info(f"The scores, report.html and each phase's model are in {out}.")


@with_flags(STUDYING)
def study(
    name: Annotated[str, Argument(metavar="NAME|FILE", help="A study from `tailwise list`, or a TOML file.")],
    data: Annotated[str, Option("--data", metavar="DATA", help="The images, as for train.")],
    out: Annotated[Path, Option(help="The folder to write to. Studies that share one share their runs.")],
    seeds: Annotated[int, Option(help="How often to repeat each run.")] = 1,
    scale: Annotated[float, Option(metavar="FRACTION", help="Shorten every schedule to this.")] = 1,
    only: Annotated[
        list[str] | None,
        Option(metavar="FILTER", help="A row, column, method or KEY=VALUE. Commas mean 'or'; repeating it, 'and'."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the runs and estimate their time.")] = False,
    jobs: Annotated[int | None, Option(metavar="N", help="Runs at a time; 0 fills the cores or the GPU.")] = None,
    hours: Annotated[float | None, Option(help="Stop at a checkpoint by then. Repeat the command to go on.")] = None,
    **given: Any,
) -> None:
    """Run a grid of experiments, and make its tables and plots."""
    extent: dict[str, Any] = {"seeds": seeds, "scale": scale, "only": only or (), "jobs": jobs, "hours": hours}
    outcome = tailwise.study(name, data, out, dry_run=dry_run, **extent, **given)
    if dry_run:
        tables.planned(outcome["runs"])
    else:
        tables.markdown(outcome["folder"] / "tables.md")
        log.info(f"The tables and plots are in {outcome['folder']}, and together in {out / 'report.html'}.")
