"""The commands."""

import codecs
import json
import logging
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import tailwise
from tailwise import files
from tailwise.cli import spreadsheet, tables
from tailwise.cli.options import Data, Device, Json, ModelFolder, Out, Precision, with_training_flags
from tailwise.errors import TailwiseError
from tailwise.progress import console, log

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"tailwise {tailwise.__version__}")
        raise typer.Exit


@app.callback()
def _tailwise(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Train image classifiers when some classes are rare, and add classes without forgetting."""


@app.command()
def demo(
    out: Annotated[Path | None, Option(help="Keep the images and the models in this folder.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier demo in --out.")] = False,
) -> None:
    """Train, extend and predict on handwritten digits, offline."""
    from tailwise.api.demo import tour

    log.info("Training four small models on scikit-learn's digits...")
    log.setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        tables.tour(tour(out or Path(scratch), overwrite=overwrite))


@app.command()
@with_training_flags
def train(data: Data, out: Out, **given: Any) -> None:
    """Train a classifier and save it."""
    tables.run(tailwise.train(data, out, **given).metrics)
    log.info(f"The model is in {out}.")


@app.command()
@with_training_flags
def extend(model: ModelFolder, data: Data, out: Out, **given: Any) -> None:
    """Teach a model new classes, or more images of known ones. MODEL is not changed."""
    tables.run(tailwise.load(model, device="cpu").extend(data, out, **given).metrics)
    log.info(f"The extended model is in {out}.")


@app.command()
@with_training_flags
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
    log.info(f"The scores and each phase's model are in {out}.")


@app.command()
def predict(
    model: ModelFolder,
    images: Annotated[list[Path], Argument(metavar="IMAGES...", help="Image files, or folders of them.")],
    out: Annotated[Path | None, Option(metavar="FILE.csv", help="Write here, not to standard output.")] = None,
    top_k: Annotated[int, Option(min=1, help="How many of the likeliest classes to list.")] = 1,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Label images, as CSV."""
    if out is not None and (out.is_dir() or (out.is_file() and out.suffix.lower() != ".csv")):
        raise TailwiseError(f"{out} exists and is not a CSV file, so it is not replaced.")
    loaded = tailwise.load(model, device=device, precision=precision)
    top_k = min(top_k, len(loaded.classes))
    predictions = loaded.predict_each(images, top_k=top_k)
    if out is None:
        spreadsheet.write(predictions, sys.stdout, top_k)
    else:
        with files.atomic(out) as file:
            spreadsheet.write(predictions, codecs.getwriter("utf-8")(file), top_k)


@app.command()
def evaluate(
    model: ModelFolder,
    data: Data,
    as_json: Json = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Score a model on labelled images: the test split, if DATA has splits."""
    scores = tailwise.load(model, device=device, precision=precision).evaluate(data)
    if as_json:
        print(json.dumps(scores, indent=2))
    else:
        tables.scores("Scores", scores)


@app.command("list")
def list_choices(as_json: Json = False) -> None:
    """List the methods, recipes, augmentations and other choices."""
    from tailwise import recipes
    from tailwise.augment import OPERATIONS
    from tailwise.methods import METHODS
    from tailwise.settings import Settings

    choices = {
        "methods": list(METHODS),
        "recipes": recipes.names(),
        "backbones": Settings.choices("backbone"),
        "augmentations": Settings.choices("augment"),
        "mixers": Settings.choices("mix"),
        "operations": list(OPERATIONS),
        "studies": [],
    }
    if as_json:
        print(json.dumps(choices, indent=2))
    else:
        tables.choices(choices, {name: method.__doc__ or "" for name, method in METHODS.items()})


class _ToConsole(logging.Handler):
    """Prints above a progress bar instead of through it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        console.print(prefix + record.getMessage(), soft_wrap=True)


def main() -> None:
    log.handlers = [_ToConsole()]
    log.setLevel(logging.INFO)
    try:
        app(prog_name="tailwise")
    except (TailwiseError, OSError) as error:
        log.error(" ".join(str(error).splitlines()))
        sys.exit(1)
